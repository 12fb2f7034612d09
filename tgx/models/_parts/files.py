"""Model files: safetensors, with the configuration in the metadata. Nothing is ever unpickled."""

import json
import os
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor

from tgx._migrations import upgrade_model
from tgx._storage import StrPath, TensorFormat
from tgx.models._parts.registry import SAVED_MODELS

MODEL_FILE = TensorFormat("tgx", 2, "tgx model", text_key="config", private=False)
DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)

Model = TypeVar("Model")


def save(model: torch.nn.Module, path: StrPath) -> None:
    """Write one of the models of ``tgx.models`` to ``path``, atomically."""
    name = next((name for name, cls in SAVED_MODELS.items() if type(model) is cls), None)
    if name is None:
        raise TypeError(
            f"save takes a model of tgx.models, not a {type(model).__name__}: save its state_dict"
        )
    config = json.dumps(SAVED_MODELS[name].to_config(model))  # type: ignore[arg-type]
    state = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    try:
        _check_shapes(name, json.loads(config), state)
    except ValueError as error:
        raise ValueError(f"cannot save a model that would not load again: {error}") from None
    MODEL_FILE.write(path, config, state, model=name)


def load(path: StrPath) -> Any:
    """Read a model that ``save`` wrote: on the CPU, in its own dtype and in evaluation mode.

    Raises:
        ValueError: The file is damaged, is not a tgx model, or needs a newer tgx.
    """
    metadata, state = MODEL_FILE.read(path)
    if (name := metadata.get("model", "")[:40]) not in SAVED_MODELS:
        raise ValueError(f"{path} holds the unknown model {name!r}, which may need a newer tgx")
    try:
        config = json.loads(metadata["config"])
        upgrade_model(int(metadata["format_version"]), name, config, state)
        _check_shapes(name, config, state)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: its metadata has no {error}") from None
    except (ValueError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {str(error).splitlines()[0][:200]}") from None
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model = SAVED_MODELS[name].from_config(config)
    model.load_state_dict(state, assign=True)
    return model.eval()


def own_copy(model: Any, kind: type[Model], described: str) -> Model:
    """A model of this kind, from a path or from one that is to be left as it is."""
    is_path = isinstance(model, str | os.PathLike)
    if not isinstance(own := load(model) if is_path else deepcopy(model), kind):
        source = f"{model} holds" if is_path else "the model is"
        raise ValueError(f"{source} a {type(own).__name__}, not {described}")
    return own


def _check_shapes(name: str, config: dict[str, Any], state: dict[str, Tensor]) -> None:
    with torch.device("meta"):  # allocates no weights, whatever sizes the configuration names
        wanted = SAVED_MODELS[name].from_config(config).state_dict()
    if odd := sorted(wanted.keys() ^ state.keys()):
        raise ValueError(f"the tensor {odd[0]} is {'missing' if odd[0] in wanted else 'unexpected'}")
    for key, value in state.items():
        if value.shape != wanted[key].shape:
            shapes = f"{list(value.shape)}, but the configuration gives {list(wanted[key].shape)}"
            raise ValueError(f"{key} has shape {shapes}")
        if wanted[key].is_floating_point() and value.dtype not in DTYPES:
            raise ValueError(f"{key} has dtype {value.dtype}")
