"""Turn PyG's layers into tgx's where they stand, so that whatever refers to them stays right."""

from collections.abc import Callable
from typing import Any
from warnings import warn

import torch
import torch_geometric.nn as pyg

from tgx._internals import drop_lazy_hook
from tgx.nn.cheb_conv import ChebConv
from tgx.nn.gmm_conv import GMMConv

# A layer of tgx with the same settings. Its weights are never used.
_TWINS: dict[type, Callable[[Any], torch.nn.Module]] = {
    pyg.ChebConv: lambda old: ChebConv(1, 1, len(old.lins), old.normalization, aggr=old.aggr_module),
    pyg.GMMConv: lambda old: GMMConv(1, 1, old.dim, 1, node_dim=old.node_dim),
}


def swap_layers(model: torch.nn.Module) -> None:
    for name, layer in model.named_modules():
        if type(layer) in _TWINS:
            try:
                with torch.device("meta"):
                    twin = _TWINS[type(layer)](layer)
            except ValueError as error:
                warn(f"tgx.accelerate leaves {name or 'the model'} alone: {error}", stacklevel=3)
            else:
                _become(layer, twin)
        elif isinstance(layer, tuple(_TWINS)):
            kind = type(layer).__name__
            reason = f"{kind} is a subclass of PyG's layer. To speed it up, derive it from tgx.nn's instead"
            warn(f"tgx.accelerate leaves {name or 'the model'} alone: {reason}", stacklevel=3)


def _become(layer: Any, twin: torch.nn.Module) -> None:
    drop_lazy_hook(layer)
    if isinstance(twin, GMMConv):
        layer.decomposed_layers = 1
    vars(layer).pop("propagate", None)  # an explainer binds PyG's own to the instance
    layer.__class__, is_explained = type(twin), layer.explain
    layer.explain = None
    vars(layer).update(vars(twin) | vars(layer) | {"inspector": twin.inspector})
    layer.explain = is_explained
