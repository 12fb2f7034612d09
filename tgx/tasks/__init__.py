"""Whole jobs: train, evaluate and predict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tgx.tasks.fields.prediction import predict_operator
    from tgx.tasks.fields.training import TrainedOperator, train_operator
    from tgx.tasks.nodes.classification import classify
    from tgx.tasks.nodes.demonstration import Demonstration, demo
    from tgx.tasks.nodes.prediction import Prediction, predict
    from tgx.tasks.nodes.results import Classification, Trial
    from tgx.tasks.shapes.matching import evaluate_matcher, match_pair, predict_matches
    from tgx.tasks.shapes.training import TrainedMatcher, train_matcher

__all__ = [
    "Classification",
    "Demonstration",
    "Prediction",
    "TrainedMatcher",
    "TrainedOperator",
    "Trial",
    "classify",
    "demo",
    "evaluate_matcher",
    "match_pair",
    "predict",
    "predict_matches",
    "predict_operator",
    "train_matcher",
    "train_operator",
]

_MODULES = {
    "Classification": "nodes.results",
    "Demonstration": "nodes.demonstration",
    "Prediction": "nodes.prediction",
    "TrainedMatcher": "shapes.training",
    "TrainedOperator": "fields.training",
    "Trial": "nodes.results",
    "classify": "nodes.classification",
    "demo": "nodes.demonstration",
    "evaluate_matcher": "shapes.matching",
    "match_pair": "shapes.matching",
    "predict": "nodes.prediction",
    "predict_matches": "shapes.matching",
    "predict_operator": "fields.prediction",
    "train_matcher": "shapes.training",
    "train_operator": "fields.training",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line can read the settings without importing torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
