"""The libraries of the extra ``mesh``, which are loaded on first use."""

from importlib import import_module
from typing import Any


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, of tgx's extra 'mesh': in a clone, run pip install '.[mesh]'",
            name=error.name,
        ) from None
