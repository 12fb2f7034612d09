"""The methods by which a PyG ``Data`` moves what it holds. It passes over a missing one in silence."""

from collections.abc import Callable
from copy import copy
from typing import Self

import torch
from torch import Tensor

from tgx._ops.devices import float64_device

Device = torch.device | str | int


class Movable:
    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        """A copy, with ``move`` applied to each tensor that follows the device."""
        moved = copy(self)
        vars(moved).update({name: move(own) for name, own in vars(self).items() if isinstance(own, Tensor)})
        return moved

    def to(self, device: Device, non_blocking: bool = False) -> Self:
        """This object on ``device``. ``cpu``, ``cuda``, ``pin_memory``, ``detach`` and ``clone`` work too."""
        target = torch.device(device)
        return self._map(lambda tensor: _fit(tensor, target).to(target, non_blocking=non_blocking))

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Device | None = None, non_blocking: bool = False) -> Self:
        return self.to("cuda" if device is None else device, non_blocking)

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def detach(self) -> Self:
        return self._map(Tensor.detach)

    def clone(self) -> Self:
        return self._map(Tensor.clone)


def _fit(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.float() if tensor.dtype == torch.float64 and float64_device(device) != device else tensor
