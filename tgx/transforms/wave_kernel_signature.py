import numpy as np
from torch import Tensor

from tgx.mesh.signatures import wave_signature
from tgx.mesh.spectrum import Spectrum
from tgx.transforms.descriptor import Signature

EIGENVALUES = (4.0, 600.0)  # at area 1: from about a human figure's first, to half its 128th
SIGMA = 0.3


class WaveKernelSignature(Signature):
    """Set ``data.x`` to the wave kernel signature (Aubry, Schlickewei and Cremers, 2011).

    A channel is the mean of φ(x)² with weights exp(-(e - log λ)² / 2σ²), where σ = 0.3. It reads ``pos`` and
    ``face``. Each connected piece is scaled to area 1, so the mesh's units do not matter and each channel
    has a mean of 1 over the piece. Needs the extra ``mesh``.

    Args:
        channels: The number of energies e, which rise from log 4 to log 600 in equal steps.
        cat: Append to an existing ``x``, instead of replacing it.
    """

    def _signature(self, spectrum: Spectrum) -> Tensor:
        return wave_signature(spectrum, np.log(np.geomspace(*EIGENVALUES, self.channels)).tolist(), SIGMA)
