"""The settings of node classification: each model's defaults, and its presets for known data sets."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal

Split = Literal["public", "fixed", "dense", "random"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each one that is left out comes from the data set's preset, or else from the model's defaults."""

    hidden_channels: int | None = None
    """Width of the hidden layer."""
    K: int | None = None
    """Degree of bernnet's filter; terms in a chebnet layer."""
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
    epochs: int | None = None
    """Most epochs in a run."""
    patience: int | None = None
    """Stop when the validation loss exceeds its mean over this many epochs; 0 never stops early."""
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
    **dict.fromkeys(["hidden_channels", "kernel_size"], (1, 2**60)),
    "dim": (1, 1000),
    "epochs": (1, math.inf),
    **dict.fromkeys(["K", "patience"], (0, math.inf)),
    **dict.fromkeys(["lr", "filter_lr", "weight_decay"], (0, 1e35)),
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

# A model takes just the settings that have a default here.
DEFAULTS: dict[str, dict[str, Any]] = {
    "bernnet": {"hidden_channels": 64, "K": 10, "filter_dropout": 0.5, "filter_lr": 0.01, **_SHARED},
    "chebnet": {"hidden_channels": 32, "K": 2, **_SHARED},
    "monet": {"hidden_channels": 16, "kernel_size": 3, "dim": 2, **_SHARED},
    "gcn": {"hidden_channels": 64, **_SHARED},
}

_BERNNET_PAPER = {  # lr, filter_lr, filter_dropout, weight_decay
    "cora": (0.01, 0.01, 0.0, 5e-4),
    "citeseer": (0.01, 0.01, 0.5, 5e-4),
    "pubmed": (0.01, 0.01, 0.0, 0.0),
    "computers": (0.01, 0.05, 0.6, 5e-4),
    "photo": (0.01, 0.01, 0.5, 5e-4),
    "chameleon": (0.05, 0.01, 0.7, 0.0),
    "actor": (0.05, 0.01, 0.9, 0.0),
    "squirrel": (0.05, 0.01, 0.6, 0.0),
    "texas": (0.05, 0.002, 0.5, 5e-4),
    "cornell": (0.05, 0.001, 0.5, 5e-4),
}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("bernnet", dataset): dict(zip(["lr", "filter_lr", "filter_dropout", "weight_decay"], row, strict=True))
    for dataset, row in _BERNNET_PAPER.items()
}
PRESETS["monet", "pubmed"] = {"dim": 3}  # as in the MoNet paper

# The paper's presets are for 60% of the labels. These, chosen on validation nodes, are for the public few.
PUBLIC_PRESETS: dict[tuple[str, str], dict[str, Any]] = {("bernnet", "cora"): {"filter_dropout": 0.8}}


def resolve(model: str, dataset: str, split: str, settings: Settings) -> dict[str, Any]:
    """All of a model's settings: the given ones, over the data set's preset, over the defaults."""
    if model not in DEFAULTS:
        raise ValueError(f"unknown model {model!r}: choose from {', '.join(DEFAULTS)}")
    settings.check()
    if unused := sorted(settings.given().keys() - DEFAULTS[model].keys()):
        raise ValueError(f"the model {model} has no setting {unused[0]}")
    dataset = dataset.lower()
    scaling = {"normalize": "rows"} if dataset in _BERNNET_PAPER else {}
    public = PUBLIC_PRESETS.get((model, dataset), {}) if split == "public" else {}
    return DEFAULTS[model] | scaling | PRESETS.get((model, dataset), {}) | public | settings.given()
