import numpy as np
from torch import Tensor

from tgx.mesh.signatures import heat_signature
from tgx.mesh.spectrum import Spectrum
from tgx.transforms.descriptor import Signature

TIMES = (0.005, 0.5)  # at area 1, the 128th eigenvalue is near 4π · 128: it has died out by the first time


class HeatKernelSignature(Signature):
    """Set ``data.x`` to the heat kernel signature Σ exp(-λt) φ(x)² (Sun, Ovsjanikov and Guibas, 2009).

    It reads ``pos`` and ``face``. Each connected piece is scaled to area 1, and each channel to a mean of 1
    over the piece, so the mesh's units do not matter. Needs the extra ``mesh``.

    The sum is over the lowest 128 eigenpairs, less a last eigenspace that they split. A boundary is free, and
    a vertex in no triangle gets zeros.

    Args:
        channels: The number of times t, which rise from 0.005 to 0.5 in equal ratios.
        cat: Append to an existing ``x``, instead of replacing it.
    """

    def _signature(self, spectrum: Spectrum) -> Tensor:
        return heat_signature(spectrum, np.geomspace(*TIMES, self.channels).tolist())
