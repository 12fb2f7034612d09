from torch_geometric.nn import MessagePassing

_EDGE_METHODS = ("propagate", "message", "aggregate", "update")


class FusedMessagePassing(MessagePassing):
    """A layer that runs a fused kernel, and its ``message`` only when something must see each edge."""

    node_dim: int

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's generic ``propagate``: a generated one ignores explainers once inherited."""

    def _needs_edges(self, fused: type) -> bool:
        """Whether an explainer, a hook or an override could differ from what ``fused``'s kernel computes."""
        return bool(
            self.explain
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or any(getattr(type(self), name) is not getattr(fused, name) for name in _EDGE_METHODS)
        )
