import math

from torch import Tensor

from tgx._checks import check_amount
from tgx.mesh.shot import shot
from tgx.mesh.surface import area, clean_faces
from tgx.transforms.descriptor import Descriptor


class SHOT(Descriptor):
    """Set ``data.x`` to the 352 values of SHOT (Tombari, Salti and Di Stefano, 2010), of unit norm.

    It reads ``pos`` and ``face``. The ball around a vertex is cut into 32 volumes in a frame of its own, and
    each holds a histogram of the normals in it.

    ``x.view(-1, 8, 2, 2, 11)`` gives the sectors, halves, shells and bins. A vertex with no other in its ball
    gets zeros. Where a ball spreads equally along two axes, rounding picks the frame. Where balls hold over
    1000 vertices, those are taken in about 500 clusters, which keeps the time linear.

    Args:
        relative_radius: The ball's radius over √area, so that the mesh's units do not matter.
        cat: Append to an existing ``x``, instead of replacing it.

    >>> from tgx.datasets.shapes.creatures import creatures
    >>> SHOT()(creatures(1)[0]).x.size(1)
    352
    """

    def __init__(self, relative_radius: float = 0.1, cat: bool = True) -> None:
        check_amount("relative_radius", relative_radius)
        super().__init__(cat)
        self.relative_radius = relative_radius

    def _describe(self, pos: Tensor, face: Tensor) -> Tensor:
        surface = area(pos, clean_faces(face))
        if not 0 < surface < math.inf:
            raise ValueError(
                f"SHOT needs a surface, but the mesh's {face.size(1)} triangles have area {surface}"
            )
        return shot(pos, face, self.relative_radius * math.sqrt(surface))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(relative_radius={self.relative_radius}, cat={self.cat})"
