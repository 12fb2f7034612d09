"""Parameters that can wait for the first input, or for a ``state_dict``, to learn their size."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter

from tgx.nn.fused import FusedMessagePassing

LAZY = -1


class LazyLayer(FusedMessagePassing):
    """Unlike torch's ``LazyModuleMixin`` it adds no hook, and trains after a first call in inference mode."""

    _width_at: tuple[str, int]  # the parameter, and its axis, that is as long as the input is wide

    def _shapes(self, width: Any) -> dict[str, tuple[int, ...]]:
        """The shapes of the parameters that ``_start_parameters`` starts."""
        raise NotImplementedError

    def _start_parameters(self) -> None:
        raise NotImplementedError

    def _record_width(self, width: int) -> None:
        """Update the attributes that were -1."""

    def _create_parameters(self, width: int | None) -> None:
        for name, shape in self._shapes(width).items():
            self.register_parameter(
                name, UninitializedParameter() if width == LAZY else Parameter(torch.empty(shape))
            )
        self._start_if_sized()

    def _is_lazy(self) -> bool:
        return _has_no_size(getattr(self, self._width_at[0]))

    def _start_if_sized(self) -> None:
        if not self._is_lazy():
            with torch.no_grad():
                self._start_parameters()

    def _materialize(self, width: int) -> None:
        if not self._is_lazy():
            return
        if width < 1:
            raise ValueError(f"the layer takes its size from the first input, which has {width} channels")
        with torch.inference_mode(False):
            for name, shape in self._shapes(width).items():
                getattr(self, name).materialize(shape)
            self._record_width(width)
            self._start_if_sized()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._start_if_sized()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A parameter with no size cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self._is_lazy())

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        name, axis = self._width_at
        saved = state_dict.get(prefix + name)
        if isinstance(saved, Tensor) and not _has_no_size(saved) and saved.dim() > axis:
            self._materialize(saved.size(axis))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _has_no_size(tensor: Tensor) -> bool:
    return isinstance(tensor, UninitializedParameter)  # torch's is_lazy cannot be compiled
