"""Whole jobs: train, evaluate and predict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tgx.tasks.classification import classify
    from tgx.tasks.demonstration import demo
    from tgx.tasks.operator_prediction import predict_operator
    from tgx.tasks.operator_training import train_operator
    from tgx.tasks.prediction import predict

__all__ = ["classify", "demo", "predict", "predict_operator", "train_operator"]

_MODULES = {
    "classify": "classification",
    "demo": "demonstration",
    "predict": "prediction",
    "predict_operator": "operator_prediction",
    "train_operator": "operator_training",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line can read the settings without importing torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
