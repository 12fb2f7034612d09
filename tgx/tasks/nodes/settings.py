"""The settings of node classification: each model's defaults, and its presets for known data sets."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from tgx._checks import check_choice
from tgx.tasks.budget import Budget, budget_of

Split = Literal["public", "fixed", "dense", "random"]
Partition = Literal["metis", "ranges"]

MAX_RUNS = 10_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each one that is left out comes from the data set's preset, or else from the model's defaults."""

    hidden_channels: int | None = None
    """Width of the hidden layers."""
    num_layers: int | None = None
    """Residual blocks in deep."""
    K: int | None = None
    """Degree of the filter; terms in a chebnet layer."""
    alpha: float | None = None
    """Weight of a node's own features in the filter that gpr and deep start with."""
    a: float | None = None
    """First parameter of jacobi's polynomials."""
    b: float | None = None
    """Their second parameter."""
    gamma: float | None = None
    """Bound on the ratio of one of jacobi's terms to the one before."""
    kernel_size: int | None = None
    """Gaussians in a monet layer."""
    dim: int | None = None
    """Pseudo-coordinates that a monet layer learns from the degrees."""
    dropout: float | None = None
    """Dropout before each linear map."""
    input_dropout: float | None = None
    """Dropout on deep's features."""
    filter_dropout: float | None = None
    """Dropout before the filter."""
    lr: float | None = None
    """Adam's learning rate."""
    filter_lr: float | None = None
    """Learning rate of the filter's coefficients. For deep, the filter is the one before its blocks."""
    weight_decay: float | None = None
    """Weight decay, on everything but the filter's coefficients."""
    filter_decay: float | None = None
    """Weight decay of the filter's coefficients."""
    consistency: float | None = None
    """Weight of a loss that pulls all nodes towards their own predictions, for graphs with few labels."""
    select: Literal["loss", "score"] | None = None
    """Keep the epoch with the lowest validation loss, or the best accuracy (ROC AUC for two classes)."""
    epochs: int | None = None
    """Most epochs in a run."""
    patience: int | None = None
    """Stop once the loss exceeds its mean over this many epochs, or the score stalls as long; 0 never."""
    batch_size: int | None = None
    """Nodes in a step, with precomputed terms."""
    normalize: Literal["rows", "standard", "none"] | None = None
    """Feature scaling: rows to an absolute sum of 1, or columns to mean 0 and variance 1."""
    directed: bool = False
    """Keep the edges' direction instead of adding the missing reverse edges."""
    direction: Literal["both", "along", "against"] | None = None
    """With --directed, whether deep's messages run along the edges, against them, or both."""

    def check(self) -> None:
        check_choice("select", self.select, Literal["loss", "score"])
        for name, value in self.given().items():
            if name in _RANGES and not _RANGES[name][0] <= value < _RANGES[name][1]:
                low, high = _RANGES[name]
                wanted = f"finite and at least {low}" if high == math.inf else f"in [{low}, {high})"
                raise ValueError(f"{name} must be {wanted}, not {value}")

    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not getattr(Settings, name)}


_RANGES = {
    **dict.fromkeys(["hidden_channels", "kernel_size", "batch_size"], (1, 2**60)),
    "dim": (1, 1000),
    "epochs": (1, math.inf),
    **dict.fromkeys(["K", "patience", "num_layers"], (0, math.inf)),
    **dict.fromkeys(["lr", "filter_lr", "weight_decay", "filter_decay", "consistency"], (0, 1e35)),
    **dict.fromkeys(["dropout", "input_dropout", "filter_dropout"], (0, 1)),
}

_TRAINING = {
    "lr": 0.01,
    "weight_decay": 5e-4,
    "consistency": 0.0,
    "select": "loss",
    "epochs": 1000,
    "patience": 200,
    "normalize": None,  # chosen from the features
    "directed": False,
}
_SHARED = {"dropout": 0.5, **_TRAINING}
_FILTER = {"K": 10, "filter_dropout": 0.5, "filter_lr": 0.01, "filter_decay": 0.0, **_SHARED}
_QUICK = {"lr": 0.05, "filter_lr": 0.05}
_BY_SCORE = {"select": "score"}  # these models grow overconfident long before their accuracy peaks
_DEEP = {
    "hidden_channels": 64,
    "num_layers": 8,
    "K": 1,
    "alpha": None,  # this and the input dropout follow from the number of features
    "dropout": 0.3,
    "input_dropout": None,
    "filter_dropout": 0.0,
    "direction": "both",
    "lr": 0.005,
    "weight_decay": 0.0,
    "patience": 100,
}

# A model takes just the settings that have a default here. Those of its class's arguments are the class's.
DEFAULTS: dict[str, dict[str, Any]] = {
    "bernnet": {"hidden_channels": 64, **_FILTER},
    "deep": _FILTER | _BY_SCORE | _DEEP,
    "chebnet": {"hidden_channels": 32, "K": 2, **_SHARED},
    "chebnet2": {"hidden_channels": 64, **_FILTER},
    "gpr": {"hidden_channels": 64, "alpha": 0.1, **_FILTER, **_QUICK},
    "jacobi": {"a": 1.0, "b": 1.0, "gamma": 1.0, **_FILTER, **_QUICK, **_BY_SCORE, "weight_decay": 5e-5},
    "favard": {"hidden_channels": 64, **_FILTER, **_BY_SCORE, "K": 4},
    "monet": {"hidden_channels": 16, "kernel_size": 3, "dim": 2, **_SHARED},
    "gcn": {"hidden_channels": 64, **_SHARED, **_BY_SCORE},
}
AUTO, OWN = "auto", "own"  # a search among those, and a module that the user builds
_ONE_FILTER = ("bernnet", "chebnet2", "gpr", "jacobi", "favard")

# These replace a model's own when its filter goes before an MLP. The patience then follows the batches.
_DECOUPLED = {
    "hidden_channels": 64,
    "K": 10,
    "batch_size": 1024,
    "lr": 0.01,
    "filter_lr": 0.01,
    "patience": None,
}

# By model, and then by "data set" and, over that, "data set/split" and "data set/directed".
PRESETS = Path(__file__).with_name("presets.json")
_WORD_COUNTS = (
    "cora",
    "citeseer",
    "pubmed",
    "computers",
    "photo",
    "chameleon",
    "actor",
    "squirrel",
    "texas",
    "cornell",
)


def check_runs(runs: int) -> None:
    if not 1 <= runs <= MAX_RUNS:
        raise ValueError(f"runs must be from 1 to {MAX_RUNS:,}, not {runs}")


def search_budget(model: object, minutes: float | None, trials: int | None) -> Budget:
    if model != AUTO:
        if minutes is not None or trials is not None:
            raise ValueError("minutes and trials are for the model auto; other models train for their epochs")
        return Budget()
    return budget_of(minutes, trials, "trials")


def check_model(model: str, settings: Settings, precompute: bool) -> None:
    if model not in (*DEFAULTS, AUTO):
        raise ValueError(f"unknown model {model!r}: choose from {', '.join([*DEFAULTS, AUTO])}")
    resolve(model, "", "", settings, precompute)


def resolve(
    model: str, dataset: str, split: str, settings: Settings, precompute: bool = False
) -> dict[str, Any]:
    """All of a model's settings: the given ones, over the data set's preset, over the defaults."""
    settings.check()
    given = settings.given()
    if settings.batch_size is not None and not precompute:
        raise ValueError("batch_size needs precompute: without it, every step takes the whole graph")
    if model == AUTO:
        if not models_taking(given, precompute):
            raise ValueError(f"no model has all of the settings {', '.join(given)}")
        return {"normalize": None, "directed": False} | given
    defaults = _defaults(model, precompute)
    if unused := sorted(given.keys() - defaults.keys()):
        whose = "a model of your own" if model == OWN else f"the model {model}"
        raise ValueError(f"{whose} has no setting {unused[0]}{' with precompute' * precompute}")
    dataset = dataset.lower()
    chosen = defaults | ({"normalize": "rows"} if dataset in _WORD_COUNTS else {})
    presets = {} if precompute else json.loads(PRESETS.read_text()).get(model, {})
    for key in dataset, f"{dataset}/{split}", settings.directed and f"{dataset}/directed":
        chosen |= presets.get(key, {})
    return chosen | given


def models_taking(given: dict[str, Any], precompute: bool) -> list[str]:
    models = _ONE_FILTER if precompute else DEFAULTS
    return [model for model in models if given.keys() <= _defaults(model, precompute).keys()]


def _defaults(model: str, precompute: bool) -> dict[str, Any]:
    if not precompute:
        return _TRAINING if model == OWN else DEFAULTS[model]
    if model not in _ONE_FILTER:
        raise ValueError(f"precompute needs a model with one filter ({', '.join(_ONE_FILTER)}), not {model}")
    unused = "filter_dropout", "consistency"
    return {name: value for name, value in DEFAULTS[model].items() if name not in unused} | _DECOUPLED
