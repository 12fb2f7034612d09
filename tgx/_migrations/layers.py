"""Pickles and state_dicts of layers and prepared graphs."""

from collections.abc import Callable
from typing import Any


def pickled_filter(attributes: dict[str, Any]) -> None:
    """Version 1 normalised a directed graph by its out-degrees alone."""
    attributes.setdefault("source_degrees", True)


def pickled_layer(attributes: dict[str, Any]) -> None:
    if "_cache" in attributes:
        pickled_filter(attributes)


def layer_metadata(metadata: dict[str, Any]) -> None:
    if metadata.get("version") == 1:
        metadata["source_degrees"] = True


def pickled_laplacian(attributes: dict[str, Any]) -> None:
    attributes.setdefault("_directed", None)


def pickled_box_layer(attributes: dict[str, Any], plan: Callable[[Any, Any], dict[str, Any]]) -> None:
    """Version 1 laid its edges out in rows of one width. ``plan`` gives today's buffers for the edges."""
    if attributes.pop("slides", None) is not None:
        buffers, unsaved = attributes["_buffers"], attributes["_non_persistent_buffers_set"]
        for name in [name for name in buffers if name.startswith(("rows_", "transpose_"))]:
            del buffers[name]
            unsaved.discard(name)
        buffers |= (added := plan(buffers["edge_index"], buffers["kind"]))
        unsaved.update(added)
