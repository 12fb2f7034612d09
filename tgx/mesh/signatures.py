"""Descriptors of vertices from a mesh's spectrum. Both are ``[V, channels]``, in the spectrum's units."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tgx._checks import check_amount
from tgx.mesh.spectrum import Spectrum


def heat_signature(spectrum: Spectrum, times: Tensor | Sequence[float]) -> Tensor:
    """Σ exp(-λt) φ(x)², the heat left at x after a time t (Sun, Ovsjanikov and Guibas, 2009)."""
    times = _samples(times, "times", spectrum)
    if (times < 0).any():
        raise ValueError(f"times must not be negative, got {float(times.min())}")
    return spectrum.vectors.square() @ torch.exp(-spectrum.values[:, None] * times)


def wave_signature(spectrum: Spectrum, energies: Tensor | Sequence[float], sigma: float) -> Tensor:
    """The mean of φ(x)² with weights exp(-(e - log λ)² / 2σ²) (Aubry, Schlickewei and Cremers, 2011).

    Eigenvalues of 0 take no part. If there are no others, the result is zero.
    """
    energies = _samples(energies, "energies", spectrum)
    check_amount("sigma", sigma)
    waves = spectrum.values > 0
    offsets = (energies - spectrum.values[waves, None].log()) / sigma
    return spectrum.vectors[:, waves].square() @ (-offsets.square() / 2).softmax(0)


def _samples(given: Tensor | Sequence[float], name: str, spectrum: Spectrum) -> Tensor:
    samples = torch.as_tensor(given, dtype=spectrum.values.dtype, device=spectrum.values.device)
    if samples.dim() != 1 or not samples.isfinite().all():
        raise ValueError(f"{name} must be a list of finite numbers, got {samples.tolist()}")
    return samples
