"""What all polynomial bases share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Integral
from warnings import warn

import torch
from scipy.fft import dct
from scipy.special import roots_legendre
from torch import Tensor

MAX_DEGREE = 1000  # binomial coefficients overflow float64 soon after
FIT_POINTS = 1024


class Basis(ABC):
    """K + 1 polynomials that span those of degree K. A subclass gives ``evaluate`` and ``all_pass``."""

    def __init__(self, K: int) -> None:
        if not isinstance(K, Integral) or not 0 <= int(K) <= MAX_DEGREE:
            raise ValueError(f"the degree K must be an integer from 0 to {MAX_DEGREE}, got {K!r}")
        self.K: int = int(K)

    @abstractmethod
    def evaluate(self, lam: Tensor) -> Tensor:
        """Each polynomial at each float64 λ, as ``[*lam.shape, K + 1]``."""

    @abstractmethod
    def all_pass(self) -> Tensor:
        """The float64 coefficients of the constant 1."""

    def to_chebyshev(self) -> Tensor:
        """The float64 matrix from this basis's coefficients to those of T_k(λ - 1)."""
        count = self.K + 1
        angles = (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * (torch.pi / count)
        matrix = torch.from_numpy(dct(self.evaluate(1 + angles.cos()).numpy(), axis=0)) / count
        matrix[0] /= 2
        return matrix

    def response(self, theta: Tensor | Sequence[float], lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter with coefficients ``theta`` at the eigenvalues ``lam``.

        ``theta`` is ``[K + 1]`` or ``[K + 1, channels]``, and the result ``lam.shape`` or
        ``[*lam.shape, channels]``. It is computed in float64, and has the wider of the tensors' dtypes.
        """
        exact = torch.as_tensor(theta, dtype=torch.float64)
        if exact.dim() not in (1, 2) or exact.size(0) != self.K + 1:
            raise ValueError(f"{self} has {self.K + 1} coefficients, but theta has shape {list(exact.shape)}")
        dtype = theta.dtype if isinstance(theta, Tensor) and theta.is_floating_point() else torch.float64
        if isinstance(lam, Tensor):
            dtype = torch.promote_types(dtype, lam.dtype)
        return (self.evaluate(torch.as_tensor(lam, dtype=torch.float64, device=exact.device)) @ exact).to(
            dtype
        )

    def fit(self, h: Callable[[Tensor], Tensor]) -> Tensor:
        """The float64 coefficients, unconstrained, that minimise ∫ (response - h)² dλ over [0, 2].

        ``h`` maps a tensor of λ to the wanted response.
        """
        nodes, weights = map(torch.from_numpy, roots_legendre(max(FIT_POINTS, 2 * self.K + 2)))
        lam = nodes + 1
        wanted = torch.as_tensor(h(lam.clone()), dtype=torch.float64, device="cpu")
        if wanted.shape not in ((), lam.shape):
            raise ValueError(
                f"h must give one value for each of {len(lam)} λ, got shape {list(wanted.shape)}"
            )
        wanted = wanted.expand_as(lam)
        if len(bad := (~wanted.isfinite()).nonzero()):
            raise ValueError(f"h must be finite, got {wanted[bad[0]].item()} at λ = {lam[bad[0]].item():.6g}")
        root = weights.sqrt()[:, None]
        problem = root * self.evaluate(lam), root * wanted[:, None]
        theta = torch.linalg.lstsq(*problem, rcond=1e-12, driver="gelsd").solution[:, 0]
        if theta.abs().max() > 1e4 * wanted.abs().max():
            warn(
                f"the fit in {self} has coefficients up to {theta.abs().max():.1e}, which cancel badly in "
                "float32; use a lower degree or the Chebyshev basis",
                stacklevel=2,
            )
        return theta

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.K})"
