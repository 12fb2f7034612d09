import copy
from itertools import pairwise
from operator import index
from typing import Any, Literal, Self

import torch
from torch import Tensor

from tgx._checks import check_sizes
from tgx._migrations.fields import complete_means, complete_pickle
from tgx._ops.devices import cpu_by_default
from tgx.graph import BoxTree, cluster_tree, periodic_grid
from tgx.models._parts.h_matrix import compress
from tgx.nn import BoxConv, BoxPool, BoxUnpool
from tgx.nn.box_layer import check_tree
from tgx.nn.folding import Folding

ACTIVATIONS = {
    "relu": torch.nn.ReLU,
    "gelu": torch.nn.GELU,
    "silu": torch.nn.SiLU,
    "tanh": torch.nn.Tanh,
    None: torch.nn.Identity,
}
MAX_DEPTH = 256


class MNN(torch.nn.Module):
    """The multiscale network of Fan, Lin, Ying and Zepeda-Núñez (2018): an H-matrix made deep and nonlinear.

    u = Σ_levels U φ(M_K … φ(M_1 Vᵀ v)) + A_K φ(… φ(A_1 v)). The defaults are the paper's network.

    An explainer's edge mask is over ``tree.edge_index``, the kernel edges, and acts in each M_k. The other
    stages have other edges, and start with ``explain = False``.

    Paper: [A multiscale neural network based on hierarchical matrices](https://arxiv.org/abs/1807.01883).

    Args:
        tree: From ``periodic_grid`` or ``cluster_tree``.
        rank: The channels of a box.
        depth: The number K of kernel layers.
        sharing: ``"conv"`` (a grid's default) shares weights within each level. ``"local"`` (a cluster tree's
            only choice) shares none. ``"mixed"`` shares the kernel layers' alone.
        nested: Use nested bases, the H² form.
        in_channels: The input's fields.
        out_channels: The output's fields.
        act: φ: ``"relu"``, ``"gelu"``, ``"silu"``, ``"tanh"`` or None.
        bias: Give every layer a bias.

    Shapes:
        ``[batch, *tree.field_shape]`` or ``[batch, channels, *tree.field_shape]``. The output has a channel
        axis if the input has one or ``out_channels > 1``; set ``channel_axis`` to True or False to choose.

    >>> net = MNN(periodic_grid((320,), leaf=5))
    >>> net(torch.ones(200, 320)).shape, sum(p.numel() for p in net.parameters())
    (torch.Size([200, 320]), 8535)
    """

    x_mean: Tensor
    x_mean_rest: Tensor
    x_std: Tensor
    y_mean: Tensor
    y_mean_rest: Tensor
    y_std: Tensor

    def __init__(
        self,
        tree: BoxTree,
        rank: int = 6,
        depth: int = 5,
        sharing: Literal["conv", "local", "mixed"] | None = None,
        nested: bool = False,
        *,
        in_channels: int = 1,
        out_channels: int = 1,
        act: str | None = "relu",
        bias: bool = True,
    ) -> None:
        super().__init__()
        sizes = {"rank": rank, "depth": depth, "in_channels": in_channels, "out_channels": out_channels}
        check_sizes(**sizes)
        if depth > MAX_DEPTH:
            raise ValueError(f"depth {depth} is past the limit of {MAX_DEPTH}")
        if sharing not in (None, "conv", "local", "mixed"):
            raise ValueError(f"sharing must be 'conv', 'local' or 'mixed', not {sharing!r}")
        if act not in ACTIVATIONS:
            raise ValueError(f"act must be one of {list(ACTIVATIONS)}, not {act!r}")
        self.tree, kernels = check_tree(tree, None if sharing is None else sharing != "local")
        sharing = sharing or ("conv" if kernels else "local")
        self.arguments = {name: index(size) for name, size in sizes.items()} | {
            "sharing": sharing,
            "nested": bool(nested),
            "act": act,
            "bias": bool(bias),
        }
        self.in_channels, self.out_channels = in_channels, out_channels
        self.channel_axis: bool | None = None
        self.trained_on: dict[str, Any] | None = None  # what train_operator notes for predict_operator
        self._field_shape = tree.field_shape

        tree, bases = self.tree, {"shared": sharing == "conv", "nested": nested, "bias": bias}
        self.act = ACTIVATIONS[act]()
        self.pool = BoxPool(tree, in_channels, rank, **bases)
        self.far = torch.nn.ModuleList(
            BoxConv(tree, rank, rank, shared=kernels, bias=bias) for _ in range(depth)
        )
        self.unpool = BoxUnpool(tree, rank, out_channels, **bases)
        self.folding = Folding(tree)
        channels = [in_channels, *[max(in_channels, out_channels)] * (depth - 1), out_channels]
        self.near = torch.nn.ModuleList(
            BoxConv(tree, before, after, shared=kernels, near=True, bias=bias)
            for before, after in pairwise(self.folding.leaf_size * count for count in channels)
        )
        for layer in self.pool, self.unpool, *self.near:
            layer.explain = False
        for side, count in ("x", in_channels), ("y", out_channels):
            self.register_buffer(f"{side}_mean", torch.zeros(count))
            # The digits that the mean's dtype cannot hold. A float64 buffer would not survive net.float().
            self.register_buffer(f"{side}_mean_rest", torch.zeros(count))
            self.register_buffer(f"{side}_std", torch.ones(count))

    @classmethod
    @cpu_by_default
    def from_matrix(cls, A: Tensor, tree: BoxTree, rank: int) -> Self:
        """The linear network v ↦ A v of A's H-matrix, in A's dtype and on its device.

        Each box's bases are the leading singular vectors of its admissible block row and block column.
        ``A`` is ``[points, points]``, with a grid's points row by row.
        """
        A = A.detach() if isinstance(A, Tensor) else torch.as_tensor(A)
        net = cls(tree, rank, depth=1, sharing="local", act=None, bias=False)
        weights = compress(A, net.tree, rank)
        net.to(A.device, A.dtype).load_state_dict(net.state_dict() | weights)
        return net

    def forward(self, v: Tensor) -> Tensor:
        has_axis = self._check(v)
        x = (v if has_axis else v.unsqueeze(1)).flatten(2)
        x = (
            x.permute(2, 1, 0).contiguous().permute(2, 0, 1)
        )  # [batch, points, channels], as the layers store it
        x = (x - self.x_mean - self.x_mean_rest) / self.x_std

        far, near = self.pool(x), self.folding.fold(x)
        for layer in self.far:
            far = self.act(layer(far))
        for number, layer in enumerate(self.near):
            near = layer(self.act(near) if number else near)
        y = self.unpool(far) + self.folding.unfold(near)

        y = y * self.y_std + self.y_mean_rest + self.y_mean
        u = (
            y.transpose(1, 2)
            .reshape(v.size(0), self.out_channels, *self._field_shape)
            .contiguous()
            .to(v.dtype)
        )
        keep_axis = has_axis if self.channel_axis is None else self.channel_axis
        return u if keep_axis else u.squeeze(1)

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

    def reset_parameters(self) -> None:
        for layer in self.pool, *self.far, self.unpool, *self.near:
            layer.reset_parameters()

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
