"""Node classifiers and their job."""

import math
from typing import Any


def model_from_version_1(config: dict[str, Any], state: dict[str, Any]) -> None:
    # The two normalisations agree on an undirected graph.
    config["source_degrees"] = not config["preprocessing"]["undirected"]
    config["seen_nodes"], config["columns"] = 0, None
    scaling_state(state, "preprocessing.")


def checkpoint_from_version_1(job: dict[str, Any], state: dict[str, Any]) -> None:
    job |= {"source_degrees": job["directed"], "guarded": False, "select": "loss"}
    if not job["precompute"]:
        job["consistency"] = 0.0
    if state["best"] is not None:  # it did not note which run was the best
        state["best"]["run"] = 0 if len(state["scores"]) == 1 else None


def scaling_state(state: dict[str, Any], prefix: str) -> None:
    """Version 1 rounded the features before it centred them, and set them no bounds."""
    if f"{prefix}mean" in state and f"{prefix}low" not in state:
        mean = state[f"{prefix}mean"]
        for key, value in {"mean_remainder": 0, "low": -math.inf, "high": math.inf}.items():
            state[prefix + key] = mean.new_full(mean.shape, value)
        state[f"{prefix}rounds_first"] = mean.new_ones(()).bool()


def pickled_preprocessing(attributes: dict[str, Any]) -> None:
    attributes.setdefault("limit", None)
    scaling_state(attributes["_buffers"], "")


def pickled_classifier(attributes: dict[str, Any]) -> None:
    attributes["_buffers"].setdefault("seen_nodes", None)
    attributes.setdefault("columns", None)
