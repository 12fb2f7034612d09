"""The lowest solutions of Lφ = λMφ on a connected graph, with a diagonal M.

Both solvers work on B = M^½ (L + σM)⁻¹ M^½, with eigenvalues 1 / (λ + σ) and eigenvectors M^½ φ. It is
symmetric, so Lanczos needs no products with M, and slivers with next to no mass do not spoil its accuracy.
"""

from collections.abc import Callable
from inspect import signature

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigsh

from tgx._ops.eigensolver_shifts import Shifted

SHIFT = 0.01  # σ, for masses that sum to 1
TOLERANCE = 1e-9
MARGIN = 1e-6  # a missed eigenvalue this close to the last one, relatively, is as good as that one
DENSE_SIZE, DENSE_SIZE_PER_PAIR = 200, 5
MAX_RESTARTS, MAX_ROUNDS, MAX_HALVINGS = 30, 40, 60
CLOSEST = 1e-9  # a shift's relative distance from an eigenvalue


def lowest_eigenpairs(stiffness: csr_array, mass: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most ``count`` rising eigenvalues, of which the first is 0, and their M-orthonormal vectors."""
    total = mass.sum()
    shares, wanted = mass / total, min(count, len(mass)) - 1
    values, vectors = np.zeros(1), np.sqrt(shares)[:, None]
    if wanted:
        dense = len(mass) <= max(DENSE_SIZE, DENSE_SIZE_PER_PAIR * wanted)
        rest, modes = (_dense if dense else _lanczos)(stiffness, shares, wanted)
        values, vectors = np.append(values, rest), np.hstack([vectors, modes])
    return values / total, vectors / np.sqrt(mass)[:, None]


def _dense(stiffness: csr_array, mass: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    root = np.sqrt(mass)
    inverse = root[:, None] * np.linalg.inv(stiffness.toarray() + np.diag(SHIFT * mass)) * root
    inverse = (inverse + inverse.T) / 2 - np.outer(root, root) * (2 / SHIFT)  # the constant goes last
    inverted, vectors = eigh(inverse, driver="evd")
    return _eigenvalues(inverted[::-1][:wanted]), vectors[:, ::-1][:, :wanted]


def _lanczos(stiffness: csr_array, mass: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Lanczos can skip copies of a repeated eigenvalue, so count them, and search again for any missing."""
    root, shifted, rng = np.sqrt(mass), Shifted(stiffness, mass), np.random.default_rng(0)
    values, vectors, missing = np.empty(0), np.empty((len(mass), 0)), wanted

    def count_missing(bound: float) -> int:
        return shifted.count_below(bound) - 1 - int((values < bound).sum())

    shift = shifted.floor * (1 - MARGIN)  # a virtual node lifts all eigenvalues but the first above this
    if shift <= SHIFT or count_missing(shift):
        shift = -SHIFT
    solve = shifted.solver(shift)
    for _ in range(MAX_ROUNDS):
        inverted, found = _search(solve, root, np.column_stack([root, vectors]), missing, rng)
        stalled = len(inverted) < missing
        values = np.append(values, _eigenvalues(inverted, shift))
        lowest = np.argsort(values, kind="stable")[:wanted]
        values, vectors = values[lowest], np.hstack([vectors, found])[:, lowest]
        missing = wanted - len(values) or min(count_missing(values[-1] * (1 - MARGIN)), wanted)
        if missing <= 0:
            return values, vectors
        if stalled:
            solve = shifted.solver(shift := _just_below_the_missing(count_missing, missing))
    raise ValueError(
        f"the lowest {wanted + 1} eigenvalues of a piece of {len(mass)} vertices do not converge"
    )


def _just_below_the_missing(count_missing: Callable[[float], int], wanted: int) -> float:
    """A shift from which the next eigenvalues look well apart. Around a hub they crowd far above 0."""
    low, high = -SHIFT, np.pi * SHIFT  # no round number, which an eigenvalue might equal
    for _ in range(MAX_HALVINGS):
        if count_missing(high) > 0:
            break
        low, high = high, 16 * high
    for halving in range(MAX_HALVINGS):
        if high - low < CLOSEST * high or (halving % 3 == 0 and count_missing(2 * high - low) <= 2 * wanted):
            break
        middle = (low + high) / 2
        low, high = (low, middle) if count_missing(middle) > 0 else (middle, high)
    return low


def _search(
    solve: Callable, root: np.ndarray, known: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``count`` of B's largest eigenpairs at right angles to the ``known`` vectors."""
    size = len(root)

    def project(vector: np.ndarray) -> np.ndarray:
        return vector - known @ (vector @ known)

    operator = LinearOperator(
        (size, size), lambda vector: project(root * solve(root * project(vector))), dtype=float
    )
    options = {"rng": rng} if "rng" in signature(eigsh).parameters else {}  # from SciPy 1.17
    start, basis = project(rng.standard_normal(size)), count + max(count // 2, 24)
    try:
        return eigsh(
            operator, count, which="LA", v0=start, ncv=basis, tol=TOLERANCE, maxiter=MAX_RESTARTS, **options
        )
    except ArpackNoConvergence as partial:
        return partial.eigenvalues, partial.eigenvectors
    except ArpackError:  # a breakdown, which another start may avoid
        return np.empty(0), np.empty((size, 0))


def _eigenvalues(inverted: np.ndarray, shift: float = -SHIFT) -> np.ndarray:
    resolution = np.finfo(float).eps
    return (1 / inverted.clip(resolution / max(shift, SHIFT)) + shift).clip(resolution)
