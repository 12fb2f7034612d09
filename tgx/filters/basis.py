"""What all polynomial bases share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from warnings import warn

import torch
from numpy.polynomial.chebyshev import chebvander
from scipy.fft import dct
from scipy.optimize import nnls
from torch import Tensor

from tgx._checks import check_count
from tgx.filters.quadrature import gauss_legendre
from tgx.filters.values import Response, on_cpu, values_of

MAX_DEGREE = 1000  # binomial coefficients overflow float64 soon after
MAX_CONDITION = 1e10  # float64 then keeps about the digits that float32 needs
MAX_HEIGHT = 1e6  # beside values this large, float32 keeps one digit of a response of order 1
RIDGE = 1e-8  # without one, the non-negative solver cycles at high degree
SPOT_CHECKS = (0.0, 0.31, 1.17, 2.0)


class Basis(ABC):
    """K + 1 polynomials in λ that span those of degree K. A subclass need only give ``evaluate``."""

    def __init__(self, K: int) -> None:
        check_count("the degree K", K, 0, MAX_DEGREE)
        self.K: int = int(K)

    @abstractmethod
    def evaluate(self, lam: Tensor) -> Tensor:
        """Each polynomial at each float64 λ, as ``[*lam.shape, K + 1]``."""

    def all_pass(self) -> Tensor:
        """The float64 coefficients of the constant 1."""
        one = torch.zeros(self.K + 1, dtype=torch.float64, device="cpu")
        one[0] = 1
        if (self._finite_values(self._nodes())[:, 0] == 1).all():
            return one
        return torch.linalg.lstsq(self._interpolate(), one[:, None], driver="gelsd").solution[:, 0]

    def to_chebyshev(self) -> Tensor:
        """The float64 matrix from this basis's coefficients to those of T_k(λ - 1).

        Raises if the polynomials overflow, and warns if they are too ill-conditioned for their degree.
        """
        matrix = self._interpolate()
        self._check_conditioning(matrix)
        return matrix

    def response(self, theta: Tensor | Sequence[float], lam: Tensor | Sequence[float] | float) -> Tensor:
        """The filter with coefficients ``theta`` at the eigenvalues ``lam``.

        ``theta`` is ``[K + 1]`` or ``[K + 1, channels]``, and the result ``lam.shape`` or
        ``[*lam.shape, channels]``. It is computed in float64, and has the wider of the tensors' dtypes.
        """
        exact = on_cpu(theta)
        if exact.dim() not in (1, 2) or exact.size(0) != self.K + 1:
            raise ValueError(f"{self} has {self.K + 1} coefficients, but theta has shape {list(exact.shape)}")
        dtype = theta.dtype if isinstance(theta, Tensor) and theta.is_floating_point() else torch.float64
        if isinstance(lam, Tensor):
            dtype = torch.promote_types(dtype, lam.dtype)
        response = (self.evaluate(on_cpu(lam)) @ exact).to(dtype)
        return response.to(theta.device) if isinstance(theta, Tensor) else response

    def fit(self, h: Response, *, nonnegative: bool = False) -> Tensor:
        """The float64 coefficients that minimise ∫ (response - h)² dλ over [0, 2].

        Args:
            h: Maps a tensor of λ to the wanted response.
            nonnegative: Keep every coefficient at 0 or more, as a layer's ``constraint="relu"`` does.
        """
        lam, weights = gauss_legendre(self.K)
        wanted, values = values_of(h, lam), self._finite_values(lam)
        # The rule's nodes avoid the usual poles: 0, 1 and 2.
        values_of(h, torch.arange(201, device="cpu").to(lam) / 100)
        self.to_chebyshev()  # for its checks
        root = weights.sqrt()[:, None]
        heights = values.abs().amax(0).clamp(min=1)  # or tall polynomials would push the rest below rcond
        matrix, target = root * values / heights, root * wanted[:, None]
        if nonnegative:
            ridge = RIDGE * torch.eye(self.K + 1, device="cpu").to(matrix)
            matrix, target = torch.cat([matrix, ridge]), torch.cat([target, 0 * ridge[:, :1]])
            solution, _ = nnls(matrix.numpy(), target[:, 0].detach().numpy(), maxiter=100 * (self.K + 1))
            theta = torch.from_numpy(solution) / heights
        else:
            theta = torch.linalg.lstsq(matrix, target, rcond=1e-12, driver="gelsd").solution[:, 0] / heights
        return theta

    def _angles(self) -> Tensor:
        return (torch.arange(self.K + 1, dtype=torch.float64, device="cpu") + 0.5) * (torch.pi / (self.K + 1))

    def _nodes(self) -> Tensor:
        """The zeros of T_(K+1)(λ - 1), descending."""
        return 1 + self._angles().cos()

    def _finite_values(self, lam: Tensor) -> Tensor:
        values = self.evaluate(lam)
        if not isinstance(values, Tensor):
            raise ValueError(f"{self}.evaluate must give a torch tensor, got {type(values).__name__}")
        if values.shape != (len(lam), self.K + 1) or values.dtype != torch.float64:
            raise ValueError(
                f"{self}.evaluate must give float64 of shape {[len(lam), self.K + 1]} for {len(lam)} λ, "
                f"got {values.dtype} of shape {list(values.shape)}"
            )
        if len(bad := values[~values.isfinite()]):
            raise ValueError(f"{self} overflows float64 on [0, 2], where it gives {bad[0].item()}")
        return values

    def _interpolate(self) -> Tensor:
        matrix = torch.from_numpy(dct(self._finite_values(self._nodes()).numpy(), axis=0)) / (self.K + 1)
        matrix[0] /= 2
        # Any function has an interpolant, but only a polynomial of degree K equals it between the nodes.
        lam = matrix.new_tensor(SPOT_CHECKS)
        series = torch.from_numpy(chebvander(lam.numpy() - 1, self.K)) @ matrix
        if not (gap := (series - self._finite_values(lam)).abs().max()) <= 1e-6 * matrix.abs().max():
            raise ValueError(
                f"{self} is not made of polynomials of degree {self.K}, or loses their digits: "
                f"it differs from its Chebyshev series by {gap:.1e}"
            )
        return matrix

    def _check_conditioning(self, to_chebyshev: Tensor) -> None:
        if (height := to_chebyshev.abs().sum(0).max()) > MAX_HEIGHT:
            fault = f"its polynomials reach about {height:.0e} on [0, 2], and drown a response of order 1"
        elif not (condition := torch.linalg.cond(to_chebyshev)) <= MAX_CONDITION:
            fault = f"its condition number is {condition:.0e}, so some filters need coefficients that cancel"
        else:
            return
        warn(f"{self} is ill-conditioned: {fault}; use a lower degree or the Chebyshev basis", stacklevel=3)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.K})"
