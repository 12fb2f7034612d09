"""Search a classifier's settings on validation nodes, and keep them as its preset."""

import json
from pathlib import Path
from typing import Any

import optuna
from torch_geometric.data import Data

from tgx._storage import write_atomically
from tgx.tasks import classify
from tgx.tasks.nodes.settings import DEFAULTS, PRESETS, Settings, resolve

RATES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05]
DECAYS = [0.0, 5e-6, 5e-5, 5e-4, 5e-3, 5e-2]
TENTHS = [tenth / 10 for tenth in range(10)]
JACOBI = [quarter / 4 for quarter in range(-3, 9)]
CHOICES: dict[str, list[Any]] = {
    "lr": RATES,
    "filter_lr": RATES,
    "weight_decay": DECAYS[:-1],
    "filter_decay": DECAYS,
    "dropout": TENTHS,
    "filter_dropout": TENTHS,
    "alpha": [0.1, 0.2, 0.5, 0.9, 1.0],
    "a": JACOBI,
    "b": JACOBI,
    "gamma": [0.5, 1.0, 1.5, 2.0],
}
DEGREES = {"favard": [2, 4, 8, 12, 20], "chebnet": [2, 3]}  # the other papers fix K = 10
# A short search cannot find these regions by chance. Each is tried on top of the preset.
STARTS: dict[str, list[dict[str, Any]]] = {
    "gpr": [{"alpha": 0.1, "lr": 0.01, "filter_lr": 0.01}, {"weight_decay": 0.0, "filter_dropout": 0.7}],
    "jacobi": [
        {"gamma": 0.5, "weight_decay": 5e-4},
        {"weight_decay": 0.0, "dropout": 0.3, "filter_dropout": 0.2},
        {"gamma": 0.5, "filter_lr": 0.002},
    ],
    "favard": [{"lr": 0.05, "filter_lr": 0.002}, {"lr": 0.05, "weight_decay": 0.0, "K": 8}],
}


def search(data: Data, model: str, split: str, trials: int, journal: Path) -> dict[str, Any]:
    """The best of ``trials`` settings, the first of them the present preset. The journal lets it resume."""
    space = {name: values for name, values in CHOICES.items() if name in DEFAULTS[model]}
    space |= {"K": DEGREES[model]} if model in DEGREES else {}
    runs = 5 if data.num_nodes < 1000 else 2  # a small graph's validation scores are noisy

    def validation_score(trial: optuna.Trial) -> float:
        settings = {
            name: values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in space.items()
        }
        result = classify(data, model=model, split=split, runs=runs, progress=False, **settings)
        return result.val_accuracy if result.val_roc_auc is None else result.val_roc_auc

    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
    study = optuna.create_study(storage=storage, study_name=model, direction="maximize", load_if_exists=True)
    ended = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))
    study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), n_startup_trials=3)
    if not ended:
        preset = resolve(model, data.name, split, Settings())
        for start in {}, *STARTS.get(model, []):
            study.enqueue_trial(
                {name: values.index((preset | start)[name]) for name, values in space.items()}
            )
    if ended < trials:
        study.optimize(validation_score, trials - ended, catch=FloatingPointError)
    return {name: space[name][index] for name, index in study.best_params.items()}


def keep(model: str, key: str, settings: dict[str, Any], file: Path = PRESETS) -> None:
    presets = json.loads(file.read_text())
    presets.setdefault(model, {})[key] = settings
    blocks = (
        f'  "{name}": {{\n'
        + ",\n".join(f'    "{key}": {json.dumps(rows[key])}' for key in sorted(rows))
        + "\n  }"
        for name, rows in sorted(presets.items())
    )
    write_atomically(file, ("{\n" + ",\n".join(blocks) + "\n}\n").encode())  # a preset a line
