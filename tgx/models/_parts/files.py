"""Model files: safetensors, with the configuration in the metadata. Nothing is ever unpickled."""

import json
import os
import zlib
from copy import deepcopy
from typing import Any, TypeVar

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tgx._migrations import upgrade_model
from tgx._storage import StrPath, write_atomically
from tgx.models._parts.registry import SAVED_MODELS

FORMAT_VERSION = 2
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
    metadata = {
        "format": "tgx",
        "format_version": str(FORMAT_VERSION),
        "model": name,
        "config": config,
        "crc32": checksum(config, state),
    }
    try:
        _check_shapes(name, json.loads(config), state)
    except ValueError as error:
        raise ValueError(f"cannot save a model that would not load again: {error}") from None
    write_atomically(path, safetensors.torch.save(state, metadata))


def load(path: StrPath) -> Any:
    """Read a model that ``save`` wrote: on the CPU, in its own dtype and in evaluation mode.

    Raises:
        ValueError: The file is damaged, is not a tgx model, or needs a newer tgx.
    """
    open(path, "rb").close()  # safetensors' own errors leave out the path, and call a folder a device
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not a tgx model file ({error})") from None
    try:
        config = json.loads(metadata["config"])
        if checksum(metadata["config"], state) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        upgrade_model(int(metadata["format_version"]), metadata["model"], config, state)
        _check_shapes(metadata["model"], config, state)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: its metadata has no {error}") from None
    except (ValueError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {str(error).splitlines()[0][:200]}") from None
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model = SAVED_MODELS[metadata["model"]].from_config(config)
    model.load_state_dict(state, assign=True)
    return model.eval()


def own_copy(model: Any, kind: type[Model], described: str) -> Model:
    """A model of this kind, from a path or from one that is to be left as it is."""
    is_path = isinstance(model, str | os.PathLike)
    if not isinstance(own := load(model) if is_path else deepcopy(model), kind):
        source = f"{model} holds" if is_path else "the model is"
        raise ValueError(f"{source} a {type(own).__name__}, not {described}")
    return own


def _check_format(path: StrPath, metadata: dict[str, str]) -> None:
    if metadata.get("format") == "tgx-checkpoint":
        raise ValueError(
            f"{path} is a checkpoint, not a tgx model: run its job again to finish it and save one"
        )
    if metadata.get("format") != "tgx":
        raise ValueError(f"{path} is a safetensors file, but not a tgx model")
    version, name = metadata.get("format_version", "")[:20], metadata.get("model", "")[:40]
    if not version.isdecimal() or int(version) < 1 or not name:
        raise ValueError(f"{path} is damaged: its format version is {version!r} and its model {name!r}")
    if int(version) > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade tgx")
    if name not in SAVED_MODELS:
        raise ValueError(f"{path} holds the unknown model {name!r}, which may need a newer tgx")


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


def checksum(config: str, state: dict[str, Tensor]) -> str:
    crc = zlib.crc32(config.encode())
    for key in sorted(state):
        crc = zlib.crc32(state[key].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
