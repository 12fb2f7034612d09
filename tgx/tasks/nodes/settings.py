"""The settings of node classification: each model's defaults, and its presets for known data sets."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

Split = Literal["public", "fixed", "dense", "random"]
Partition = Literal["metis", "ranges"]

MAX_RUNS = 10_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each one that is left out comes from the data set's preset, or else from the model's defaults."""

    hidden_channels: int | None = None
    """Width of the hidden layer."""
    K: int | None = None
    """Degree of the filter; terms in a chebnet layer."""
    alpha: float | None = None
    """Restart probability of the PageRank filter that gpr starts as."""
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
    filter_dropout: float | None = None
    """Dropout before the filter."""
    lr: float | None = None
    """Adam's learning rate."""
    filter_lr: float | None = None
    """Learning rate of the filter's coefficients."""
    weight_decay: float | None = None
    """Weight decay, on everything but the filter's coefficients."""
    filter_decay: float | None = None
    """Weight decay of the filter's coefficients."""
    epochs: int | None = None
    """Most epochs in a run."""
    patience: int | None = None
    """Stop when the validation loss exceeds its mean over this many epochs; 0 never stops early."""
    batch_size: int | None = None
    """Nodes in a step, with precomputed terms."""
    normalize: Literal["rows", "standard", "none"] | None = None
    """Feature scaling: rows to an absolute sum of 1, or columns to mean 0 and variance 1."""
    directed: bool = False
    """Keep the edges' direction instead of adding the missing reverse edges."""

    def check(self) -> None:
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
    **dict.fromkeys(["K", "patience"], (0, math.inf)),
    **dict.fromkeys(["lr", "filter_lr", "weight_decay", "filter_decay"], (0, 1e35)),
    **dict.fromkeys(["dropout", "filter_dropout"], (0, 1)),
}

_SHARED = {
    "dropout": 0.5,
    "lr": 0.01,
    "weight_decay": 5e-4,
    "epochs": 1000,
    "patience": 200,
    "normalize": None,  # chosen from the features
    "directed": False,
}

_FILTER = {"K": 10, "filter_dropout": 0.5, "filter_lr": 0.01, "filter_decay": 0.0, **_SHARED}
_QUICK = {"lr": 0.05, "filter_lr": 0.05}

# A model takes just the settings that have a default here.
DEFAULTS: dict[str, dict[str, Any]] = {
    "bernnet": {"hidden_channels": 64, **_FILTER},
    "chebnet": {"hidden_channels": 32, "K": 2, **_SHARED},
    "chebnet2": {"hidden_channels": 64, **_FILTER},
    "gpr": {"hidden_channels": 64, "alpha": 1.0, **_FILTER, **_QUICK},
    "jacobi": {"a": 0.0, "b": 0.0, "gamma": 1.0, **_FILTER, **_QUICK, "weight_decay": 5e-5},
    "favard": {"hidden_channels": 64, **_FILTER, "K": 4},
    "monet": {"hidden_channels": 16, "kernel_size": 3, "dim": 2, **_SHARED},
    "gcn": {"hidden_channels": 64, **_SHARED},
}

# These replace a model's own when its filter goes before an MLP. The patience then follows the batches.
_DECOUPLED = {"hidden_channels": 64, "batch_size": 1024, "lr": 0.01, "filter_lr": 0.01, "patience": None}

# By model, and then by "data set" or, over that, "data set/split". The accuracy benchmark's search writes it.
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


def resolve(
    model: str, dataset: str, split: str, settings: Settings, precompute: bool = False
) -> dict[str, Any]:
    """All of a model's settings: the given ones, over the data set's preset, over the defaults."""
    if model not in DEFAULTS:
        raise ValueError(f"unknown model {model!r}: choose from {', '.join(DEFAULTS)}")
    settings.check()
    defaults = _decoupled_defaults(model) if precompute else DEFAULTS[model]
    if settings.batch_size is not None and not precompute:
        raise ValueError("batch_size needs precompute: without it, every step takes the whole graph")
    if unused := sorted(settings.given().keys() - defaults.keys()):
        raise ValueError(f"the model {model} has no setting {unused[0]}{' with precompute' * precompute}")
    dataset = dataset.lower()
    scaling = {"normalize": "rows"} if dataset in _WORD_COUNTS else {}
    presets = {} if precompute else json.loads(PRESETS.read_text()).get(model, {})
    preset = presets.get(dataset, {}) | presets.get(f"{dataset}/{split}", {})
    return defaults | scaling | preset | settings.given()


def _decoupled_defaults(model: str) -> dict[str, Any]:
    filtering = [name for name, defaults in DEFAULTS.items() if "filter_lr" in defaults]
    if model not in filtering:
        raise ValueError(f"precompute needs a model with one filter ({', '.join(filtering)}), not {model}")
    return {name: value for name, value in DEFAULTS[model].items() if name != "filter_dropout"} | _DECOUPLED
