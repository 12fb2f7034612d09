from typing import Any

import torch
from torch import Tensor

from tgx._checks import check_count
from tgx.graph import Eigenbasis
from tgx.nn._parts.modal import ModalLayer


class SpectralConv(ModalLayer):
    """The spectral convolution (Bruna, Zaremba, Szlam and LeCun, 2014).

    y = Σ_{i<k} φ_i φ_iᵀ M x W_i + b, with a free matrix for each mode. The signs of the φ_i do not matter.
    **The basis chosen within a repeated eigenvalue's eigenspace does**, and the weights mean nothing on
    another graph. ``SplineSpectralConv`` has neither limit.

    A bipartite graph has no modes, so ``to_hetero`` takes relations within one node type only. Messages run
    between nodes and modes, so an explainer's edge mask is over ``basis.pair_index``, not the graph's edges.

    Paper: [Spectral Networks and Locally Connected Networks on Graphs](https://arxiv.org/abs/1312.6203).

    Args:
        in_channels: The input's width, or -1 to take it from the first input.
        out_channels: The output's width.
        k: The number of modes, which must be the ``Eigenbasis``'s.
        bias: Learn b.
        **kwargs: Passed to ``MessagePassing``.

    Shapes:
        x ``[..., nodes, in_channels]`` and an ``Eigenbasis``, or a ``DataLoader``'s list of them
        → ``[..., nodes, out_channels]``. ``weight`` is ``[k, in_channels, out_channels]``.

    >>> import torch
    >>> from tgx.graph import Eigenbasis
    >>> basis = Eigenbasis(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), k=2)
    >>> SpectralConv(16, 32, k=2)(torch.ones(3, 16), basis).shape
    torch.Size([3, 32])
    """

    def __init__(self, in_channels: int, out_channels: int, k: int, bias: bool = True, **kwargs: Any) -> None:
        check_count("k", k)
        super().__init__(in_channels, out_channels, k, bias, **kwargs)
        self.k: int = k

    def _mix(self, spectrum: Tensor, basis: Eigenbasis) -> Tensor:
        if basis.k != self.k:
            raise ValueError(f"the layer has weights for k={self.k} modes, but the eigenbasis has {basis.k}")
        return torch.einsum("...ki,kio->...ko", spectrum, self.weight.to(spectrum.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, k={self.k})"
