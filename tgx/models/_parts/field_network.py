"""What the networks from fields to fields share: a tree, a normalisation, and the layout of their inputs."""

import copy
from operator import index
from typing import Any, Self

import torch
from torch import Tensor

from tgx._checks import check_sizes
from tgx._migrations.fields import complete_means, complete_pickle
from tgx.graph import BoxTree, cluster_tree, periodic_grid

ACTIVATIONS = {
    "relu": torch.nn.ReLU,
    "gelu": torch.nn.GELU,
    "silu": torch.nn.SiLU,
    "tanh": torch.nn.Tanh,
    None: torch.nn.Identity,
}
MAX_DEPTH = 256


class FieldNetwork(torch.nn.Module):
    """A subclass gives ``_map``, between normalised fields ``[batch, points, channels]``."""

    x_mean: Tensor
    x_mean_rest: Tensor
    x_std: Tensor
    y_mean: Tensor
    y_mean_rest: Tensor
    y_std: Tensor

    def __init__(
        self,
        tree: BoxTree,
        in_channels: int,
        out_channels: int,
        act: str | None,
        residual: bool,
        **sizes: int,
    ) -> None:
        super().__init__()
        sizes |= {"in_channels": in_channels, "out_channels": out_channels}
        check_sizes(**sizes)
        if sizes["depth"] > MAX_DEPTH:
            raise ValueError(f"depth {sizes['depth']} is past the limit of {MAX_DEPTH}")
        if act not in ACTIVATIONS:
            raise ValueError(f"act must be one of {list(ACTIVATIONS)}, not {act!r}")
        if residual and in_channels != out_channels:
            raise ValueError(
                f"residual needs as many channels out as in, not {out_channels} and {in_channels}"
            )
        self.arguments: dict[str, Any] = {name: index(size) for name, size in sizes.items()}
        self.arguments |= {"act": act, "residual": bool(residual)}
        self.tree, self._field_shape = tree, tree.field_shape
        self.in_channels, self.out_channels = in_channels, out_channels
        self.channel_axis: bool | None = None
        self.trained_on: dict[str, Any] | None = None  # what train_operator notes for predict_operator
        self.act = ACTIVATIONS[act]()
        for side, count in ("x", in_channels), ("y", out_channels):
            self.register_buffer(f"{side}_mean", torch.zeros(count))
            # The digits that the mean's dtype cannot hold. A float64 buffer would not survive net.float().
            self.register_buffer(f"{side}_mean_rest", torch.zeros(count))
            self.register_buffer(f"{side}_std", torch.ones(count))

    def forward(self, v: Tensor) -> Tensor:
        has_axis = self._check(v)
        raw = self._arrange((v if has_axis else v.unsqueeze(1)).flatten(2))
        y = self._map((raw - self.x_mean - self.x_mean_rest) / self.x_std)
        y = y * self.y_std + self.y_mean_rest + self.y_mean
        if self.arguments["residual"]:
            y = y + raw
        u = y.transpose(1, 2).reshape(v.size(0), self.out_channels, *self._field_shape)
        u = u.contiguous().to(v.dtype)
        keep_axis = has_axis if self.channel_axis is None else self.channel_axis
        return u if keep_axis else u.squeeze(1)

    def _arrange(self, fields: Tensor) -> Tensor:
        """``[batch, channels, points]`` as ``[batch, points, channels]``."""
        return fields.transpose(1, 2)

    def _map(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def set_normalization(self, x_mean: Tensor, x_std: Tensor, y_mean: Tensor, y_std: Tensor) -> None:
        """Compute y_mean + y_std · net((v - x_mean) / x_std) from now on. Each has a value a channel.

        A float64 mean keeps 14 digits even in a float32 network, and float64 fields get the use of them.
        """
        given = {"x_mean": x_mean, "x_std": x_std, "y_mean": y_mean, "y_std": y_std}
        given = {
            name: torch.atleast_1d(torch.as_tensor(value, device="cpu")) for name, value in given.items()
        }
        for name, value in given.items():
            if value.shape != (shape := self.get_buffer(name).shape):
                raise ValueError(f"{name} must have shape {list(shape)}, got {list(value.shape)}")
            if not value.isfinite().all() or (name.endswith("std") and not value.all()):
                raise ValueError(f"{name} must be finite, and a scale not zero: got {value.tolist()}")
        for name, value in given.items():
            self.get_buffer(name).copy_(value.detach())
        for name in "x_mean", "y_mean":
            held = self.get_buffer(name)
            self.get_buffer(f"{name}_rest").copy_(given[name].detach() - held.cpu())
        self.trained_on = None

    def to_config(self) -> dict[str, Any]:
        points = {} if self.tree.boundary else {"pos": self.tree.points.tolist()}
        tree = copy.deepcopy(self.tree.arguments) | points
        notes = {"channel_axis": self.channel_axis, "trained_on": copy.deepcopy(self.trained_on)}
        return {"arguments": dict(self.arguments), "tree": tree, **notes}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layout = dict(config["tree"])
        if "pos" in layout:
            tree = cluster_tree(torch.tensor(layout.pop("pos"), dtype=torch.float64, device="cpu"), **layout)
        else:
            tree = periodic_grid(**layout)
        net = cls(tree, **config["arguments"])
        net.channel_axis, net.trained_on = config["channel_axis"], config["trained_on"]
        return net

    def __setstate__(self, state: dict[str, Any]) -> None:
        complete_pickle(state)
        super().__setstate__(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        complete_means(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _check(self, v: Tensor) -> bool:
        """Whether v has a channel axis."""
        if not isinstance(v, Tensor):
            raise TypeError(f"the input must be a tensor, got {type(v).__name__}")
        shapes = [self._field_shape] * (self.in_channels == 1) + [(self.in_channels, *self._field_shape)]
        if tuple(v.shape[1:]) not in shapes or not v.is_floating_point():
            wanted = " or ".join(f"[batch, {', '.join(map(str, shape))}]" for shape in shapes)
            raise ValueError(f"the input must be {wanted} floats, got {list(v.shape)} of {v.dtype}")
        return v.dim() == len(self._field_shape) + 2
