from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from tgx._checks import check_count
from tgx._migrations.shapes import upgrade_matcher
from tgx._ops.devices import cpu_by_default, default_device, float64_device
from tgx.mesh.maps.alignment import BENDING_MODES
from tgx.mesh.maps.pairs import Described
from tgx.mesh.maps.spectral_mesh import SpectralMesh
from tgx.mesh.normal_form import normal_form, piece_areas
from tgx.mesh.resampling import Resampled, interpolate, to_resolution, unchanged
from tgx.mesh.spectrum import low_modes
from tgx.mesh.validation import check_mesh, check_vertices, name_of
from tgx.models._parts.refinement import (
    SCORES_AT_ONCE,
    Logits,
    keep_distances,
    keep_modes,
    keep_neighbors,
    unmoved,
)
from tgx.models._parts.shape_experience import Experience, check_experience, misfit
from tgx.models._parts.shape_inputs import (
    MODES,
    Inputs,
    diffusion_inputs,
    extrinsic_inputs,
    paper_inputs,
)
from tgx.models._parts.template_chart import TemplateChart, chart_of
from tgx.models.shape_networks import DiffusionNetwork, ExtrinsicNetwork, PaperNetwork

INPUTS: dict[str, Callable[[Tensor, Tensor], Inputs]] = {
    "diffusion": diffusion_inputs,
    "paper": paper_inputs,
    "extrinsic": extrinsic_inputs,
}
WIDTH, DEPTH, RESOLUTION = 64, 4, 2000
LIMITS = {"width": (2, 4096), "depth": (1, 256), "resolution": (4, 1_000_000)}
MOST_PIECES = 16  # each takes one of the modes
CANDIDATES = 16
STIFFNESS = 3e-6


class ShapeMatcher(nn.Module):
    """Labels each vertex of a mesh with a vertex of a template, as a classifier built on ``GMMConv``.

    The patches are those of [MoNet](https://arxiv.org/abs/1611.08402) (Monti et al., 2017), and the learned
    diffusion is that of [DiffusionNet](https://arxiv.org/abs/2012.00888) (Sharp, Attaiki, Crane and
    Ovsjanikov, 2022). A match's score is the product of two vertices' embeddings. To be affordable on a CPU,
    the paper's design has 16 Gaussians, 4 rotations and the 24 nearest vertices.

    Every mesh is first welded, centred, scaled to area 1, wound outwards and sorted. Tiny loose pieces and
    unused vertices get the match of the nearest other vertex. On a mesh that is remeshed, rounding can move a
    few percent of the matches to a neighbour. On an exactly symmetric one, the choice of side is arbitrary.

    Args:
        template: A mesh, which the model keeps, with its ``point_index`` if it has one.
        design: ``"diffusion"``: heat signatures in, and blocks of oriented geodesic patches and learned heat
            diffusion. ``"paper"``: MoNet's intrinsic network. ``"extrinsic"``: PyG's recipe, the only one
            that depends on a mesh's orientation.
        width: The diffusion network's channels, by default 64.
        depth: Its blocks, by default 4.
        resolution: The network sees a much finer or coarser mesh remeshed to this many vertices. By default
            the template's count, and for ``"diffusion"`` at most 2000.

    >>> from tgx.datasets import creatures
    >>> template, mesh = creatures(2)
    >>> model = ShapeMatcher(template)
    >>> model(model.prepare(mesh), rows=torch.arange(5)).shape == (5, len(template.pos))
    True
    """

    template_pos: Tensor
    template_face: Tensor
    template_points: Tensor
    template_vectors: Tensor

    def __init__(
        self,
        template: Data,
        design: Literal["diffusion", "paper", "extrinsic"] = "diffusion",
        *,
        width: int | None = None,
        depth: int | None = None,
        resolution: int | None = None,
    ) -> None:
        super().__init__()
        pos, face = check_mesh(template, name_of(template))
        points = registered_points(template)
        surface = normal_form(template, MOST_PIECES)
        pieces = len(piece_areas(surface.pos, surface.face))
        if design == "diffusion":
            width, depth = WIDTH if width is None else width, DEPTH if depth is None else depth
        if resolution is None:
            resolution = max(4, min(len(surface.pos), RESOLUTION if design == "diffusion" else len(pos)))
        arguments = {"design": design, "width": width, "depth": depth, "resolution": resolution}
        self._build(
            arguments, {"vertices": len(pos), "faces": face.size(1), "points": len(points), "pieces": pieces}
        )
        self.template_pos.copy_(pos)
        self.template_face.copy_(face)
        self.template_points.copy_(points)
        if design == "diffusion":
            self.template_vectors.copy_(_modes_at_points(surface, resolution))

    def _build(
        self, arguments: dict[str, Any], sizes: dict[str, int], experience: Experience | None = None
    ) -> None:
        _check_arguments(arguments)
        check_experience(experience)
        self.arguments, self.sizes, self.experience = arguments, sizes, experience
        self.design, self.resolution = arguments["design"], arguments["resolution"]
        vertices, wide = sizes["vertices"], float64_device(default_device())
        self.register_buffer("template_pos", torch.zeros(vertices, 3, dtype=torch.float64, device=wide))
        self.register_buffer("template_face", torch.zeros(3, sizes["faces"], dtype=torch.int64))
        self.register_buffer("template_points", torch.zeros(sizes["points"], dtype=torch.int64))
        self.network: DiffusionNetwork | PaperNetwork | ExtrinsicNetwork
        if self.design == "diffusion":
            self.network = DiffusionNetwork(arguments["width"], arguments["depth"])
            self.register_buffer("template_vectors", torch.zeros(vertices, MODES))
        else:
            self.network = PaperNetwork() if self.design == "paper" else ExtrinsicNetwork()
        self.classes = nn.Linear(self.network.out_channels, vertices)
        if self.design == "diffusion":  # a correction to the smooth part
            nn.init.zeros_(self.classes.weight)
            nn.init.zeros_(self.classes.bias)

    @property
    def template(self) -> Data:
        """The template, on the CPU, as it was given."""
        pos, face, points = self.template_pos, self.template_face, self.template_points
        return Data(pos=pos.cpu(), face=face.cpu(), point_index=points.cpu())

    def prepare(self, mesh: Data) -> Inputs:
        """What ``forward`` reads from a mesh, on the model's device. Training does not change it."""
        whole = normal_form(mesh, self.sizes["pieces"])
        return self._moved(self._inputs(to_resolution(whole, self.resolution)))

    def forward(self, inputs: Inputs, rows: Tensor | None = None, classes: Tensor | None = None) -> Tensor:
        """The logits ``[rows, classes]`` of these vertices of the mesh and the template, by default all."""
        at = slice(None) if rows is None else rows
        embedding = interpolate(self.network(inputs), inputs["corners"][at], inputs["weights"][at])
        return nn.functional.linear(embedding, *self._class_weights(classes))

    @torch.no_grad()
    def match(self, mesh: Data, *, refine: bool = True, force: bool = False) -> Tensor:
        """The template's vertex for each vertex of ``mesh``, on the CPU, in memory linear in their sizes.

        ``refine`` makes the diffusion design's matches agree with one near-isometry.

        Raises:
            ValueError: The mesh is too unlike the template for its matches to be trusted, as when much of it
                is missing and the model was not trained on parts. With ``force`` it is matched all the same.
        """
        whole = normal_form(mesh, self.sizes["pieces"])
        surface = to_resolution(cpu_by_default(unchanged)(whole.pos, whole.face), self.resolution)
        plain, logits = self._logits(surface, refine, name_of(mesh))
        corners, weights = surface.corners.to(logits.bias.device), surface.weights.to(logits.bias)
        size = max(64, SCORES_AT_ONCE // len(logits.bias))
        count = min(CANDIDATES if logits is not plain and self._knows_parts() else 1, len(logits.bias))
        best = [
            logits.of(interpolate(logits.embedding, *rows)).topk(count)
            for rows in zip(corners.split(size), weights.split(size), strict=True)
        ]
        scores, candidates = (torch.cat(parts).cpu() for parts in zip(*best, strict=True))
        chosen = (
            keep_neighbors(scores, candidates, whole.face, self._chart()) if count > 1 else candidates[:, 0]
        )
        matches = chosen[whole.corners[:, 0]]
        if not force:
            steady = unmoved(plain, logits, self._chart()) if self._knows_parts() else 1
            self._check_fit(whole, matches, steady, name_of(mesh))
        return matches

    @torch.no_grad()
    def _located(self, mesh: Data, refine: bool = True) -> Described:
        """Where on the template each vertex of a mesh's surface is expected, for matching it to another."""
        prepared = SpectralMesh(mesh, BENDING_MODES, self.resolution, pieces=self.sizes["pieces"])
        logits = self._logits(prepared.surface, refine, name_of(mesh))[1]
        return Described(
            prepared, logits.expected(self._chart().coordinates.to(logits.bias)).cpu(), STIFFNESS
        )

    def to_config(self) -> dict[str, Any]:
        return {"arguments": dict(self.arguments), "sizes": dict(self.sizes), "experience": self.experience}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = cls.__new__(cls)  # the template comes with the weights
        nn.Module.__init__(model)
        model._build(config["arguments"], config["sizes"], config["experience"])
        return model

    def __setstate__(self, state: dict[str, Any]) -> None:
        upgrade_matcher(state)
        super().__setstate__(state)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        pos = self.template_pos  # which neither a cast nor a device without float64 must round
        self.register_buffer("template_pos", None)
        try:
            super()._apply(*args, **kwargs)
        finally:
            device = float64_device(self.template_face.device)
            self.template_pos = torch.empty_like(pos, device=device) if pos.is_meta else pos.to(device)
        return self

    @cpu_by_default
    def _check_fit(self, surface: Resampled, matches: Tensor, steady: float, name: str) -> None:
        if reason := misfit(surface, self._chart().whole, self.experience, matches, steady):
            raise ValueError(
                f"{name} is too unlike the model's template to be matched: {reason}. It may be incomplete, "
                "fused where parts touch, or another kind of shape. To match it all the same, pass --force, "
                "or force=True in Python"
            )

    def _forget_points(self) -> None:
        """For a template that is registered to nothing, so that no match on it can be called true."""
        self.template_points, self.sizes["points"] = self.template_points[:0], 0

    def _chart(self) -> TemplateChart:
        return chart_of(self.template_pos, self.template_face, self.sizes["pieces"])

    def _logits(self, surface: Resampled, refine: bool, name: str) -> tuple[Logits, Logits]:
        """The network's, and those to match by."""
        inputs, training = self._moved(self._inputs(surface)), self.network.training
        embedding = self.network.eval()(inputs)
        self.network.train(training)
        if not embedding.isfinite().all():
            raise FloatingPointError(f"the model's output for {name} is not finite")
        plain = Logits(*(part.float() for part in (embedding, *self._class_weights(None))))
        if not refine or self.design != "diffusion":
            return plain, plain
        inputs = {key: part.float() if part.is_floating_point() else part for key, part in inputs.items()}
        # Models that did not learn from parts, as those of 0.1.0, give the matches that they always did.
        logits = keep_distances(plain, surface, self._chart()) if self._knows_parts() else plain
        return plain, keep_modes(logits, inputs, self.template_vectors.float())

    def _knows_parts(self) -> bool:
        return self.experience is not None and self.experience.get("cut", False)

    @cpu_by_default
    def _inputs(self, surface: Resampled) -> Inputs:
        located = {"corners": surface.corners, "weights": surface.weights}
        return INPUTS[self.design](surface.pos, surface.face) | located

    def _moved(self, inputs: Inputs) -> Inputs:
        like = self.classes.weight
        return {
            key: value.to(like.device, like.dtype if value.is_floating_point() else torch.int64)
            for key, value in inputs.items()
        }

    def _class_weights(self, classes: Tensor | None) -> tuple[Tensor, Tensor]:
        def chosen(table: Tensor) -> Tensor:
            return table if classes is None else table.index_select(0, classes)

        weight = chosen(self.classes.weight)
        if isinstance(self.network, DiffusionNetwork):
            weight = weight + self.network.from_modes(chosen(self.template_vectors))
        return weight, chosen(self.classes.bias)


@cpu_by_default
def _modes_at_points(surface: Resampled, resolution: int) -> Tensor:
    surface = to_resolution(surface, resolution)
    return surface.at_points(low_modes(surface.pos, surface.face, MODES).vectors)


@cpu_by_default
def registered_points(shape: Data) -> Tensor:
    """A shape's vertex for each registered point: its ``point_index``, or all vertices in order."""
    points = getattr(shape, "point_index", None)
    if points is None:
        return torch.arange(len(shape.pos))
    if not isinstance(points, Tensor) or points.dim() != 1 or not len(points):
        raise ValueError(f"{name_of(shape)} needs a point_index [points] of integers")
    return check_vertices(points, len(shape.pos), f"{name_of(shape)}: its point_index").cpu()


def _check_arguments(arguments: dict[str, Any]) -> None:
    if (design := arguments["design"]) not in INPUTS:
        raise ValueError(f"unknown design {design!r}: choose from {', '.join(INPUTS)}")
    for name, (low, high) in LIMITS.items():
        value = arguments[name]
        if design == "diffusion" or name == "resolution":
            check_count(name, value, low, high)
            arguments[name] = int(value)  # a model file's JSON cannot hold NumPy's
        elif value is not None:
            raise ValueError(f"{name} is for the diffusion design: {design!r} has its published sizes")
