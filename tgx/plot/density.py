"""Where a graph's eigenvalues lie, from Chebyshev moments and with no eigensolve."""

import numpy as np
import torch

from tgx._ops.csr import Csr
from tgx._ops.series.recurrence import terms
from tgx.graph import Laplacian

MOMENTS = 160  # blurs an eigenvalue by about π / MOMENTS
EXACT_NODES = 256
PROBE_ENTRIES = 200_000  # the noise falls with nodes × probes, so a big graph needs few probes


def eigenvalue_shares(laplacian: Laplacian, edges: np.ndarray) -> np.ndarray:
    """The share of the eigenvalues of 2L / λ_max between each two of the ascending ``edges``."""
    moments, k = _moments(laplacian), np.arange(MOMENTS)
    step = np.pi / (MOMENTS + 1)
    # Jackson's damping keeps the density from ringing below zero.
    moments *= ((MOMENTS + 1 - k) * np.cos(k * step) + np.sin(k * step) / np.tan(step)) / (MOMENTS + 1)
    angles = np.arccos(edges - 1)
    share_above = (angles + 2 * np.sin(np.outer(angles, k[1:])) @ (moments[1:] / k[1:])) / np.pi
    return (-np.diff(share_above)).clip(0)


@torch.no_grad()
def _moments(laplacian: Laplacian) -> np.ndarray:
    """The mean of T_k(λ - 1) over the eigenvalues, as the trace of T_k(S) that probes estimate."""
    nodes, matrix = laplacian.num_nodes, laplacian._operator_of(source_degrees=False).matrix
    if not isinstance(matrix, Csr):
        raise ValueError("a rank's part of a Laplacian has no spectrum of its own: pass the whole graph")
    if nodes == 0:
        raise ValueError("the graph has 0 nodes, and so no spectrum to draw")
    if nodes <= EXACT_NODES:
        probes = torch.eye(nodes, device="cpu")
    else:
        shape, generator = (nodes, min(128, max(4, PROBE_ENTRIES // nodes))), torch.Generator().manual_seed(0)
        probes = 2 * torch.randint(2, shape, generator=generator, device="cpu") - 1
    probes = probes.to(laplacian.device, torch.float32).unsqueeze(1)
    matrix = matrix.cast(torch.float32)
    traces = torch.stack([(term * probes).sum() for term in terms(matrix, probes, MOMENTS)])
    moments = (traces / traces[0]).cpu().double().numpy(force=True)
    if len(bad := np.flatnonzero(~(abs(moments) < 2))):  # on [0, 2] they are at most 1, and noise
        raise ValueError(
            f"the graph's spectrum leaves [0, 2] (moment {bad[0]} is {moments[bad[0]]:.3g}): it is directed, "
            "or lambda_max is below its largest eigenvalue"
        )
    return moments
