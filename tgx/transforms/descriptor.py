"""What the transforms that describe a mesh's vertices share."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._checks import check_count
from tgx._ops.devices import cpu_by_default, to_device
from tgx.mesh.seams import weld
from tgx.mesh.spectrum import Spectrum, piece_spectra

EIGENPAIRS = 128


class Descriptor(BaseTransform):
    """Writes ``_describe(pos, face)`` of the welded mesh to ``data.x``."""

    def __init__(self, cat: bool) -> None:
        self.cat = cat

    def _describe(self, pos: Tensor, face: Tensor) -> Tensor:
        raise NotImplementedError

    @cpu_by_default
    def forward(self, data: Data) -> Data:
        pos, face, first_twin = weld(data)
        old = data.x if self.cat else None
        if old is not None and (old.dim() not in (1, 2) or len(old) != len(pos)):
            raise ValueError(f"x needs a row for each of {len(pos)} vertices, got shape {list(old.shape)}")
        dtype = old.dtype if old is not None and old.is_floating_point() else torch.get_default_dtype()
        new = to_device(self._describe(pos, face).to(pos.device, dtype)[first_twin], data.pos.device)
        data.x = new if old is None else torch.column_stack([old.to(dtype), new])
        return data


class Signature(Descriptor):
    """A descriptor from the spectrum of each connected piece, scaled to area 1."""

    def __init__(self, channels: int = 16, cat: bool = True) -> None:
        check_count("channels", channels)
        super().__init__(cat)
        self.channels = channels

    def _signature(self, spectrum: Spectrum) -> Tensor:
        raise NotImplementedError

    def _describe(self, pos: Tensor, face: Tensor) -> Tensor:
        x = torch.zeros(len(pos), self.channels, dtype=torch.float64)
        for vertices, spectrum in piece_spectra(pos, face, EIGENPAIRS):
            values = self._signature(spectrum)
            x[vertices] = values / (spectrum.mass @ values).clamp(min=1e-300)
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}(channels={self.channels}, cat={self.cat})"
