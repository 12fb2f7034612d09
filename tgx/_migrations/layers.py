"""Pickles and state_dicts of layers and prepared graphs."""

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
