"""Whole jobs: train, evaluate and predict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tgx.tasks.classification import classify
    from tgx.tasks.demonstration import demo
    from tgx.tasks.matching import evaluate_matcher, predict_matches, train_matcher
    from tgx.tasks.operator_prediction import predict_operator
    from tgx.tasks.operator_training import train_operator
    from tgx.tasks.prediction import predict

__all__ = [
    "classify",
    "demo",
    "evaluate_matcher",
    "predict",
    "predict_matches",
    "predict_operator",
    "train_matcher",
    "train_operator",
]

_MODULES = {
    "classify": "classification",
    "demo": "demonstration",
    "evaluate_matcher": "matching",
    "predict": "prediction",
    "predict_matches": "matching",
    "predict_operator": "operator_prediction",
    "train_matcher": "matching",
    "train_operator": "operator_training",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line can read the settings without importing torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
