"""The settings of operator learning, and the recipes that fill them in."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args, get_origin

from tgx._checks import check_amount, check_choice, check_count

Problem = Literal["nlse1d", "nlse2d", "ks1d", "ks2d"]
Recipe = Literal["tuned", "paper"]
Boundary = Literal["periodic", "zero"]

SAMPLES = {"1d": 20_000, "2d": 4_000}


@dataclass(frozen=True, kw_only=True)
class OperatorSettings:
    """Each one that is left out comes from the recipe."""

    rank: int | None = None
    """Channels of a box."""
    depth: int | None = None
    """Kernel layers on each level."""
    leaf: int | None = None
    """Side of a grid's smallest boxes, or the most scattered points in one."""
    nested: bool | None = None
    """Use the nested (H²) network."""
    sharing: Literal["conv", "local", "mixed"] | None = None
    """Which weights the boxes of a level share: all, none, or the kernels."""
    activation: Literal["relu", "gelu", "silu", "tanh"] | None = None
    """Follows the kernel layers."""
    optimizer: Literal["soap", "adam", "nadam"] | None = None
    """soap is Adam in a rotated basis."""
    lr: float | None = None
    """The highest learning rate."""
    batch_size: int | None = None
    """Samples in a step."""
    schedule: Literal["decay", "constant"] | None = None
    """decay warms up, then falls to zero as the time or the steps run out."""
    loss: Literal["relative", "mse"] | None = None
    """The relative L2 error or the mean squared error. In both, the channels weigh alike."""
    normalize: Literal["standard", "paper"] | None = None
    """Each channel to mean 0 and variance 1, or the paper's scaling."""
    augment: bool | None = None
    """Train on random shifts, reflections and transposes. Only for maps that commute with them."""

    def check(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), get_args(field.type)[0]
            if value is None:
                continue
            if get_origin(kind) is Literal:
                check_choice(field.name, value, kind)
            elif kind is bool and not isinstance(value, bool):
                raise ValueError(f"{field.name} must be True or False, not {value!r}")
            elif kind is int:
                check_count(field.name, value, 1, 10**6)
            elif kind is float:
                check_amount(field.name, value, 1e35)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


_TUNED = {
    "rank": 12,
    "depth": 5,
    "nested": False,
    "activation": "silu",
    "optimizer": "soap",
    "lr": 1e-2,
    "batch_size": 64,
    "schedule": "decay",
    "loss": "relative",
    "normalize": "standard",
    "augment": True,
}
_PAPER = {
    "rank": 6,
    "depth": 5,
    "nested": False,
    "activation": "relu",
    "optimizer": "nadam",
    "lr": 1e-3,
    "batch_size": 200,
    "schedule": "constant",
    "loss": "mse",
    "normalize": "paper",
    "augment": False,
}

# Without a leaf, a grid gets the one that fits it best. Without a sharing, the tree gets its own default.
RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "tuned": {
        "1d": _TUNED,
        "2d": _TUNED | {"rank": 8, "depth": 3, "batch_size": 16},
        # Local weights are so many that Adam's cheaper steps beat SOAP's better ones.
        "scattered": _TUNED
        | {"rank": 8, "depth": 3, "leaf": 32, "optimizer": "adam", "lr": 3e-3, "batch_size": 32},
    },
    "paper": {"1d": _PAPER, "2d": _PAPER, "scattered": _PAPER | {"leaf": 32}},
}


def resolve(recipe: str, layout: str, given: OperatorSettings, *, symmetric: bool) -> OperatorSettings:
    """The given settings over the recipe's, which augments only a map known to be ``symmetric``."""
    plain: dict[str, Any] = {} if symmetric and layout != "scattered" else {"augment": False}
    return OperatorSettings(**RECIPES[recipe][layout] | plain | given.given())
