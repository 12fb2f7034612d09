"""Fast, exact graph convolutions for PyTorch Geometric."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch.nn import Module

__version__ = "0.1.0"
__all__ = ["accelerate"]

_Model = TypeVar("_Model", bound="Module")


def accelerate(model: _Model) -> _Model:
    """Make every ``ChebConv`` and ``GMMConv`` of PyG inside ``model`` one of tgx's, in place, and return it.

    The layers stay the same objects, with the same parameters, hooks, mode and ``state_dict`` keys, so tied
    weights and an existing optimiser keep working. A subclass of PyG's layer is left alone, with a warning.

    >>> import torch_geometric.nn as pyg
    >>> type(accelerate(pyg.ChebConv(16, 32, K=3)))
    <class 'tgx.nn.cheb_conv.ChebConv'>
    """
    from tgx.nn._parts.swapping import swap_layers  # torch is slow to load

    swap_layers(model)
    return model
