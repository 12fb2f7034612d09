"""The settings of operator learning, and the recipes that fill them in."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin

from tgx._checks import check_amount, check_choice, check_count

Problem = Literal["nlse1d", "nlse2d", "ks1d", "ks2d", "darcy2d"]
Recipe = Literal["deep", "tuned", "paper"]
Boundary = Literal["periodic", "zero"]

Nodes = Literal["ends", "start", "centres"]

SAMPLES = {"nlse1d": 20_000, "ks1d": 20_000, "nlse2d": 4_000, "ks2d": 4_000, "darcy2d": 1_000}
MNN_ONLY = ("rank", "nested", "sharing")
BATCH_POINTS, FEWEST_IN_BATCH, MOST_IN_BATCH = 60_000, 4, 32
# Under weight decay the weights are an average of recent steps. These give how many.
MEMORY_EPOCHS, FEWEST_REMEMBERED = 80, 2000
MOST_DECAY = 1.0


@dataclass(frozen=True, kw_only=True)
class OperatorSettings:
    """Each one that is left out comes from the recipe."""

    width: int | None = None
    """Channels of the deep network."""
    rank: int | None = None
    """Channels of a box of the MNN."""
    depth: int | None = None
    """Blocks of the deep network, or the MNN's kernel layers on each level."""
    leaf: int | None = None
    """Side of a grid's smallest boxes, or the most scattered points in one."""
    nested: bool | None = None
    """Use the nested (H²) MNN."""
    sharing: Literal["conv", "local", "mixed"] | None = None
    """Which weights the MNN's boxes of a level share: all, none, or the kernels."""
    activation: Literal["relu", "gelu", "silu", "tanh"] | None = None
    """The nonlinearity between the layers."""
    optimizer: Literal["soap", "adam", "nadam"] | None = None
    """soap is Adam in a rotated basis."""
    lr: float | None = None
    """The highest learning rate."""
    weight_decay: float | None = None
    """Each step shrinks the weights by this times the learning rate."""
    rollout: int | None = None
    """With --trajectories, the steps in time that a training sample runs for."""
    batch_size: int | None = None
    """Samples in a step."""
    schedule: Literal["decay", "constant"] | None = None
    """decay warms up, then falls to zero as the time or the steps run out."""
    loss: Literal["relative", "mse"] | None = None
    """The relative L2 error or the mean squared error. In both, the channels weigh alike."""
    normalize: Literal["standard", "paper"] | None = None
    """Each channel to mean 0 and variance 1, or the paper's scaling."""
    augment: bool | None = None
    """Train on all shifts, mirrors and transposes, or none. The deep recipe's default tests each one."""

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
            elif kind is float and not (field.name == "weight_decay" and value == 0):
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
_DEEP = {
    "width": 24,
    "depth": 4,
    "activation": "gelu",
    "optimizer": "soap",
    "lr": 5e-3,
    "schedule": "decay",
    "loss": "relative",
    "normalize": "standard",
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
    "deep": dict.fromkeys(["1d", "2d", "3d", "scattered"], _DEEP),
    "tuned": {
        "1d": _TUNED,
        "2d": _TUNED | {"rank": 8, "depth": 3, "batch_size": 16},
        "3d": _TUNED | {"rank": 8, "depth": 3, "batch_size": 8},
        # Local weights are so many that Adam's cheaper steps beat SOAP's better ones.
        "scattered": _TUNED
        | {"rank": 8, "depth": 3, "leaf": 32, "optimizer": "adam", "lr": 3e-3, "batch_size": 32},
    },
    "paper": {"1d": _PAPER, "2d": _PAPER, "3d": _PAPER, "scattered": _PAPER | {"leaf": 32}},
}


def choose_recipe(recipe: str | None, problem: str | None, given: OperatorSettings) -> str:
    """The MNN is the default only on its paper's problems, and where a setting is one of its own."""
    of_mnn = [name for name in MNN_ONLY if name in given.given()]
    recipe = recipe or (
        "tuned" if of_mnn or (problem not in (None, "darcy2d") and not given.width) else "deep"
    )
    if recipe == "deep" and of_mnn:
        raise ValueError(
            f"{of_mnn[0]} is a setting of the MNN, not of the deep recipe: give the recipe tuned"
        )
    if recipe != "deep" and given.width:
        raise ValueError("width is a setting of the deep recipe, not of the MNN, which has a rank")
    return recipe


def resolve(recipe: str, layout: str, given: OperatorSettings, *, symmetric: bool) -> OperatorSettings:
    """The given settings over the recipe's. The MNN's augment only a map known to be ``symmetric``."""
    values = dict(RECIPES[recipe][layout])
    if layout == "scattered" or (recipe != "deep" and not symmetric):
        values["augment"] = False
    elif symmetric:
        values.setdefault("augment", True)
    return OperatorSettings(**values | given.given())


def fit_to_data(settings: OperatorSettings, samples: int, points: int, ranks: int) -> OperatorSettings:
    """The deep recipe's batch and decay, for so many training samples of so many points."""
    assert settings.lr is not None
    size = settings.batch_size or max(
        ranks, min(max(round(BATCH_POINTS / points), FEWEST_IN_BATCH), MOST_IN_BATCH)
    )
    decay = min(size / (settings.lr * max(samples * MEMORY_EPOCHS, size * FEWEST_REMEMBERED)), MOST_DECAY)
    return replace(
        settings,
        batch_size=size,
        weight_decay=decay if settings.weight_decay is None else settings.weight_decay,
    )
