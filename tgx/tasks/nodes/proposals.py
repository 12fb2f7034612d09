"""Which model and settings a search tries next, and when it gives one up.

Each proposal follows from the seed and the trials before it, so a search can resume from their records.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import IntDistribution
from optuna.trial import TrialState, create_trial

from tgx.tasks.nodes.job import NodeJob
from tgx.tasks.nodes.settings import models_taking

Record = dict[str, Any]  # a trial's model, its changes to the preset, its state, its value and its curve

_RATES = [0.0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05]
_DECAYS = [0.0, 5e-6, 5e-5, 5e-4, 1e-3, 5e-3, 2e-2]
_TENTHS = [tenth / 10 for tenth in range(10)]
_JACOBI = [quarter / 4 for quarter in range(-3, 9)]
CHOICES: dict[str, list[Any]] = {
    "lr": _RATES[1:],
    "filter_lr": _RATES,
    "weight_decay": _DECAYS,
    "filter_decay": _DECAYS,
    "dropout": _TENTHS[:-1],
    "input_dropout": _TENTHS,
    "filter_dropout": _TENTHS,
    "consistency": [0.0, 0.3, 1.0, 2.0, 5.0],
    "hidden_channels": [16, 32, 64, 128, 256],
    "num_layers": [1, 2, 3, 4, 8, 12],
    "alpha": [0.0, 0.1, 0.2, 0.5, 1.0],
    "a": _JACOBI,
    "b": _JACOBI,
    "gamma": [0.1, 0.5, 1.0, 1.5, 2.0],
    "direction": ["along", "both", "against"],
}
DEGREES = {"deep": [1, 2, 4], "chebnet": [2, 3, 4], "favard": [2, 4, 8, 12]}  # the other papers fix K = 10

# The first trials, in order: each model's preset, and settings for kinds of graph that chance would not find.
_FEW_LABELS = {"consistency": 2.0, "filter_lr": 0.0, "filter_dropout": 0.5, "alpha": 0.1, "select": "score"}
_SMOOTH = {"num_layers": 1, "K": 4, "dropout": 0.5, "lr": 0.01, "weight_decay": 0.02}
_ONE_WAY = {"num_layers": 3, "alpha": 0.0, "dropout": 0.2, "lr": 0.01, "filter_lr": 0.0}
STARTS: list[tuple[str, dict[str, Any]]] = [
    ("deep", {}),
    ("bernnet", {}),
    ("deep", _SMOOTH | _FEW_LABELS),
    ("deep", _ONE_WAY | {"direction": "against"}),
    ("deep", _ONE_WAY | {"direction": "along"}),
    ("gpr", {}),
    ("deep", {"num_layers": 2, "alpha": 1.0, "dropout": 0.5}),
    ("chebnet2", {}),
    ("gcn", {}),
    ("jacobi", {}),
    ("chebnet", {}),
    ("gpr", _FEW_LABELS | {"dropout": 0.8, "filter_dropout": 0.3, "lr": 0.02}),
    ("favard", {}),
    ("monet", {}),
]

CHANGED = 3  # settings at a time: a short search that drew them all would rarely match its start
RANK_ODDS = 0.35  # of trying a model, against the one that ranks just above it
WARM_UP_EPOCHS = 60
MAX_ACTIVATIONS = 2**27  # nodes × width × layers, which is about 6 GiB for the backward pass


class Proposals:
    def __init__(self, job: NodeJob) -> None:
        self.job = job
        models = models_taking(job.given, job.precompute)
        self.starts: list[tuple[str, dict[str, Any]]] = []
        for model, changes in STARTS:
            if model not in models or ("direction" in changes and not job.settings["directed"]):
                continue
            settings = job.with_model(model, {}).settings
            free = {name: value for name, value in changes.items() if name in settings.keys() - job.given}
            if "num_layers" in settings.keys() - job.given:  # a large graph gets fewer
                layers = (settings | free)["num_layers"]
                free["num_layers"] = min(layers, MAX_ACTIVATIONS * layers // self._size(model, free))
                if not free["num_layers"] and len(models) > 1:
                    continue
            if (start := (model, _differences(free, settings))) not in self.starts:
                self.starts.append(start)

    def next(self, records: Sequence[Record]) -> tuple[str, dict[str, Any], optuna.Trial | None] | None:
        """A model, changes to its preset, and the trial that says when to give up. None if none is left."""
        if len(records) < len(self.starts):
            return *self.starts[len(records)], None
        ranked = sorted(
            (each for each in records if each["state"] != "failed"), key=lambda each: -each["value"]
        )
        best = {
            model: next(each for each in ranked if each["model"] == model) for model in _models_of(ranked)
        }
        tried = [(each["model"], each["changes"]) for each in records]
        random = np.random.default_rng([self.job.seed, len(records)])
        odds = RANK_ODDS ** np.arange(len(best))
        for _ in range(50 if best else 0):
            model = list(best)[random.choice(len(best), p=odds / odds.sum())]
            changes, trial = self._vary(
                best[model], [each for each in ranked if each["model"] == model], random
            )
            if (model, changes) not in tried and self._size(model, changes) <= max(
                MAX_ACTIVATIONS, self._size(model, {})
            ):
                return model, changes, trial
        return None

    def _vary(
        self, best: Record, records: list[Record], random: np.random.Generator
    ) -> tuple[dict[str, Any], optuna.Trial]:
        """Optuna draws a few of the best trial's settings anew, from what this model's trials have shown."""
        model = best["model"]
        preset = self._settings(model, {})
        space = CHOICES | ({"K": DEGREES[model]} if model in DEGREES else {})
        fixed = {*self.job.given, *([] if preset["directed"] else ["direction"])}
        space = {name: values for name, values in space.items() if name in preset.keys() - fixed}
        ranges: dict[str, Any] = {name: IntDistribution(0, len(space[name]) - 1) for name in space}
        study = _new_study(int(random.integers(2**32)))
        for record in records:
            settings = preset | record["changes"]
            study.add_trial(
                create_trial(
                    state=TrialState.PRUNED if record["state"] == "pruned" else TrialState.COMPLETE,
                    value=record["value"],
                    params={name: _nearest(space[name], settings[name]) for name in space},
                    distributions=ranges,
                    intermediate_values=dict(record["curve"]),
                )
            )
        trial = study.ask({name: ranges[name] for name in random.permutation([*space])[:CHANGED].tolist()})
        drawn = {name: space[name][index] for name, index in trial.params.items()}
        return _differences(best["changes"] | drawn, preset), trial

    def _settings(self, model: str, changes: dict[str, Any]) -> dict[str, Any]:
        return self.job.with_model(model, changes).settings

    def _size(self, model: str, changes: dict[str, Any]) -> int:
        settings = self._settings(model, changes)
        nodes = settings.get("batch_size", len(self.job.y))
        return nodes * settings.get("hidden_channels", 1) * settings.get("num_layers", 1)


def _new_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each study
    try:
        return optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=8),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=WARM_UP_EPOCHS),
        )
    finally:
        optuna.logging.set_verbosity(verbosity)


def _models_of(records: list[Record]) -> list[str]:
    return list(dict.fromkeys(each["model"] for each in records))


def _differences(changes: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in changes.items() if settings[name] != value}


def _nearest(values: list[Any], value: Any) -> int:
    return values.index(value) if value in values else int(np.abs(np.array(values) - value).argmin())
