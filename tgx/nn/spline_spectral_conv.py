import math
from typing import Any

import torch
from torch import Tensor

from tgx._checks import check_count
from tgx.graph import Eigenbasis
from tgx.nn._parts.modal import ModalLayer


class SplineSpectralConv(ModalLayer):
    """The smooth spectral convolution (Henaff, Bruna and LeCun, 2015).

    y = Σ_i φ_i φ_iᵀ M x Σ_j β_j(λ_i) W_j + b, where the β_j are cubic B-splines on equally spaced knots.
    If the k modes hold only part of their last eigenspace, that part is left out. So the output depends on
    no choice of eigenvectors, and the layer runs on any graph with any k.

    A bipartite graph has no modes, so ``to_hetero`` takes relations within one node type only. Messages run
    between nodes and modes, so an explainer's edge mask is over ``basis.pair_index``, not the graph's edges.

    A graph with more than k connected pieces would keep no mode, and is refused.

    Paper: [Deep Convolutional Networks on Graph-Structured Data](https://arxiv.org/abs/1506.05163).

    Args:
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        num_splines: The number of β_j, at least 4. Fewer give a smoother and more local filter.
        lambda_max: The splines span [0, lambda_max], and the response is constant above it. By default it
            is the k-th eigenvalue of each graph; fix it to apply one function of λ to all graphs.
        bias: Learn b.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]`` and an ``Eigenbasis``, or a ``DataLoader``'s list of them
        → ``[..., nodes, out_channels]``. ``weight`` is ``[num_splines, in_channels, out_channels]``.

    >>> import torch
    >>> from tgx.graph import Eigenbasis
    >>> basis = Eigenbasis(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), k=2)
    >>> SplineSpectralConv(16, 32, num_splines=4)(torch.ones(3, 16), basis).shape
    torch.Size([3, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_splines: int,
        lambda_max: float | None = None,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        check_count("num_splines", num_splines, 4)
        if lambda_max is not None and not 0 < lambda_max < math.inf:
            raise ValueError(f"lambda_max must be finite and positive, got {lambda_max}")
        super().__init__(in_channels, out_channels, num_splines, bias, **kwargs)
        self.num_splines: int = num_splines
        self.lambda_max: float | None = None if lambda_max is None else float(lambda_max)

    def _mix(self, spectrum: Tensor, basis: Eigenbasis) -> Tensor:
        if basis._graphs_without_whole_modes:
            raise ValueError(
                f"the lowest eigenvalue of graph {basis._graphs_without_whole_modes[0]} has more than "
                f"k={basis.k} eigenvectors, one for each connected piece, so only the bias would reach "
                "its nodes: raise k well above the number of pieces, or use a polynomial layer"
            )
        values = basis.values.view(-1, basis.k)
        top = self.lambda_max or values[:, -1:].where(values[:, -1:] > 0, 1)
        splines = _cubic_splines((values / top).clamp(max=1), self.num_splines) * basis._whole.unsqueeze(2)
        splines, weight = splines.to(spectrum.dtype), self.weight.to(spectrum.dtype)
        if spectrum.dim() == 3:  # for one signal, a matrix for each mode would not pay
            return (splines.unsqueeze(3) * spectrum.unsqueeze(2)).flatten(2) @ weight.flatten(0, 1)
        return torch.einsum("...gki,gkio->...gko", spectrum, torch.tensordot(splines, weight, dims=1))

    def __repr__(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({channels}, num_splines={self.num_splines})"


def _cubic_splines(position: Tensor, count: int) -> Tensor:
    """``[..., count]`` values of the uniform cubic B-splines that sum to 1 on [0, 1]."""
    centres = torch.arange(count, device=position.device) - 1
    distance = (position.unsqueeze(-1) * (count - 3) - centres).abs()
    return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6
