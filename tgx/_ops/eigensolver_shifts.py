"""Factors of L - μM, which solve with it and count the eigenvalues below μ."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import SuperLU, splu

HUB = 10  # times the root of the node count: the degree from which a node is set aside, as in AMD


class Shifted:
    """L - μM for any μ, with the hubs eliminated last.

    SuperLU's minimum-degree ordering takes time in the square of a hub's degree. By Gershgorin's
    theorem and interlacing, no more eigenvalues than there are hubs lie below ``floor``.
    """

    def __init__(self, stiffness: csr_array, mass: np.ndarray) -> None:
        is_hub = np.diff(csr_array(stiffness).indptr) > HUB * np.sqrt(len(mass))
        self.order, self.method = np.arange(len(mass)), "MMD_AT_PLUS_A"
        self.floor = 0.0
        if 0 < is_hub.sum() < len(mass):
            others = np.flatnonzero(~is_hub)
            definite = stiffness[others][:, others] + diags_array(mass[others])
            self.floor = float((definite.sum(1) / mass[others]).min()) - 1
            places = _factorise(definite, self.method).perm_c
            self.order, self.method = np.append(others[places.argsort()], np.flatnonzero(is_hub)), "NATURAL"
            stiffness, mass = stiffness[self.order][:, self.order], mass[self.order]
        self.stiffness, self.mass = stiffness, mass

    def solver(self, shift: float) -> Callable[[np.ndarray], np.ndarray]:
        factors, back = self._factors(shift), self.order.argsort()
        return lambda vector: factors.solve(vector[self.order])[back]

    def count_below(self, shift: float) -> int:
        """By Sylvester's law of inertia, there is a negative pivot for each eigenvalue below the shift."""
        return int((self._factors(shift).U.diagonal() < 0).sum())

    def _factors(self, shift: float) -> SuperLU:
        return _factorise(self.stiffness - diags_array(shift * self.mass), self.method)


def _factorise(matrix: csr_array, method: str) -> SuperLU:
    return splu(matrix.tocsc(), method, diag_pivot_thresh=0, relax=1, options={"SymmetricMode": True})
