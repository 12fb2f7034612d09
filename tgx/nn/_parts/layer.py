"""The base of every layer."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import SumAggregation

from tgx._internals import explainer_masks, has_edge_hooks, has_hooks, metadata_in
from tgx._migrations.layers import layer_metadata, pickled_layer

LAZY = -1
_EDGE_METHODS = ("message", "aggregate", "update")


class Layer(MessagePassing):
    """It runs a fused kernel, and its ``message`` only when something must see each edge.

    Its own parameters can wait for the first input, or for a ``state_dict``, to learn their size. Unlike
    torch's ``LazyModuleMixin`` that adds no hook, and it trains after a first call in inference mode.
    """

    node_dim: int
    _width_at: tuple[str, int] = "", 0  # the parameter, and its axis, that is as long as the input is wide
    _stored_settings: tuple[str, ...] = ()  # attributes that the weights mean little without
    _version = 2

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's generic ``propagate``: a generated one ignores explainers once inherited."""

    def _needs_edges(self, fused: type) -> bool:
        """Whether an explainer, a hook or an override could differ from what ``fused``'s kernel computes."""
        return bool(
            self.explain
            or has_edge_hooks(self)
            or (self.aggr_module is not None and has_hooks(self.aggr_module, globally=False))
            or _edge_methods(type(self)) != _edge_methods(fused)
            or any(name in self.__dict__ for name in _EDGE_METHODS)  # PyG itself sets `propagate` there
        )

    def _refuse_script(self, fused: type) -> None:
        if self._is_lazy() or self._needs_edges(fused):
            raise RuntimeError(
                f"cannot script {self}: it is still lazy, or has an explainer, or message hooks or overrides "
                "that the script would not run. Call it once if it is lazy, and else use torch.jit.trace"
            )

    def _foreign_mask(self, edge_index: Tensor) -> Tensor | None:
        """An explainer's mask, if it is for other edges. Their loops tell them apart at equal length."""
        mask, loops = explainer_masks(self)
        if not self.explain or mask is None:
            return None
        is_own = len(mask) == edge_index.size(1) and (
            loops is None or torch.equal(loops, (edge_index[0] != edge_index[1]).to(loops.device))
        )
        return None if is_own else mask

    def _check_sum(self, reason: str) -> None:
        if type(self.aggr_module) is not SumAggregation:
            raise ValueError(f"aggr must be 'add', got {self.aggr!r}: {reason}")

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
        return _has_no_size(getattr(self, self._width_at[0], None))

    def _start_if_sized(self) -> None:
        if self._width_at[0] and not self._is_lazy():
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

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_layer(attributes)
        super().__setstate__(attributes)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A parameter with no size cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self._is_lazy())
        metadata_in(destination, prefix).update({name: getattr(self, name) for name in self._stored_settings})

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        name, axis = self._width_at
        saved = state_dict.get(prefix + name)
        layer_metadata(metadata := dict(args[0]))
        for setting in self._stored_settings if saved is not None else ():
            setattr(self, setting, metadata.get(setting, getattr(self, setting)))
        if isinstance(saved, Tensor) and not _has_no_size(saved) and saved.dim() > axis:
            self._materialize(saved.size(axis))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _edge_methods(kind: Any) -> tuple[Any, ...]:
    return kind.propagate, kind.message, kind.aggregate, kind.update


def _has_no_size(tensor: Tensor | None) -> bool:
    return isinstance(tensor, UninitializedParameter)  # torch's is_lazy cannot be compiled
