import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.utils._python_dispatch import TorchDispatchMode

from tests.stored.files import MODELS_1
from tests.surfaces import as_mesh, blob, cut_away, faulty_meshes
from tgx.datasets import creatures
from tgx.mesh.normal_form import normal_form
from tgx.mesh.resampling import subdivide, unchanged
from tgx.models import ShapeMatcher, load, save, shape_matcher
from tgx.models._parts.refinement import Logits, keep_distances, keep_modes, keep_neighbors

DESIGNS = ["diffusion", "paper", "extrinsic"]


def untrained(design="diffusion", **options):
    return ShapeMatcher(blob(), design, **options).eval()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("vertices", [600, 1200])
def test_the_logits_ignore_position_scale_order_and_if_intrinsic_orientation(design, vertices):
    model, mesh, order = ShapeMatcher(blob(600), design).eval(), blob(vertices), torch.randperm(vertices)
    pos, face = mesh.pos[order].numpy() * 37 + 500, order.argsort()[mesh.face].T
    logits = model(model.prepare(mesh))[order]
    assert logits.std(0).mean() > 1e-3
    torch.testing.assert_close(model(model.prepare(as_mesh(pos, face))), logits, atol=1e-4, rtol=1e-3)
    turned = model(model.prepare(as_mesh(Rotation.random(random_state=0).apply(pos), face)))
    assert torch.allclose(turned, logits, atol=1e-4, rtol=1e-3) == (design != "extrinsic")


def test_flat_subdivided_triangles_decimate_alike_in_any_pose():
    model, fine = untrained(), subdivide(subdivide(unchanged(blob().pos, blob().face)))
    turned = Rotation.random(random_state=0).apply(fine.pos.numpy()) * 3 + 1
    one, other = (model(model.prepare(as_mesh(pos, fine.face.T))) for pos in (fine.pos, turned))
    torch.testing.assert_close(one, other, atol=1e-3, rtol=1e-3)


def test_a_half_model_matches_and_keeps_its_template():
    model = untrained().bfloat16()
    assert torch.equal(model.template.pos, blob().pos)
    assert model.match(blob()).shape == (150,)


def test_a_mirror_image_is_another_shape():
    model, mesh = untrained(), blob()
    mirrored = as_mesh(mesh.pos * torch.tensor([-1, 1, 1]), mesh.face.T)
    assert (model(model.prepare(mesh)) - model(model.prepare(mirrored))).abs().mean() > 0.1


def test_matches_are_the_largest_logits_and_rows_and_classes_pick_from_them(monkeypatch):
    monkeypatch.setattr(shape_matcher, "SCORES_AT_ONCE", 1)
    model, mesh = untrained(), blob(400)
    torch.nn.init.normal_(model.classes.weight)
    torch.nn.init.normal_(model.classes.bias)
    inputs, rows, classes = model.prepare(mesh), torch.tensor([399, 2]), torch.tensor([5, 149, 0])
    logits = model(inputs)
    assert torch.equal(model.match(mesh, refine=False), logits.argmax(1))
    torch.testing.assert_close(model(inputs, rows, classes), logits[rows][:, classes], atol=1e-4, rtol=1e-4)


def test_matching_makes_no_array_of_all_pairs():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    fine = subdivide(unchanged(blob(2000).pos, blob(2000).face))
    mesh = as_mesh(fine.pos, fine.face.T)
    model = ShapeMatcher(mesh, resolution=200)
    with Largest() as largest:
        assert model.match(mesh).shape == (7994,)
    assert 7994 < largest.size < 7994**2 / 10


@pytest.mark.parametrize(("prior", "missing"), [("modes", 0), ("distances", 0), ("distances", 0.4)])
def test_refinement_outvotes_a_limb_that_was_taken_for_another(prior, missing):
    template, posed = creatures(2)
    model = ShapeMatcher(template)
    part = cut_away(posed, missing, (0, 1, 0)) if missing else posed
    surface, count = normal_form(part), len(template.pos)
    truth = torch.cdist(part.pos, posed.pos).argmin(1)[surface.corners[:, 0].argsort()]
    centred = template.pos - template.pos.mean(0)
    tip = truth[centred[truth].norm(dim=1).argmax()]
    limb = (centred[truth] - centred[tip]).norm(dim=1).argsort()[:40]
    scores = 30 * torch.eye(count)[truth]
    scores[limb, (centred - centred[tip]).norm(dim=1).argmax()] = 33
    logits = Logits(scores, torch.eye(count), torch.zeros(count))
    if prior == "modes":
        logits = keep_modes(logits, model.prepare(part), model.template_vectors)
    else:
        logits = keep_distances(logits, surface, model._chart())
    assert (scores.argmax(1) != truth).sum() == 40
    assert torch.equal(logits.of(logits.embedding).argmax(1), truth)


def test_refinement_mends_matches_that_slipped_to_a_neighbour():
    template, posed = creatures(2)
    surface, count = normal_form(posed), len(template.pos)
    truth = surface.corners[:, 0].argsort()
    scores, (slipped, beside) = 20 * torch.eye(count)[truth], surface.face[:2, ::150]
    scores[slipped, truth[beside]] = 22
    chart = ShapeMatcher(template, "extrinsic")._chart()
    assert torch.equal(keep_neighbors(*scores.topk(4), surface.face, chart), truth)


@pytest.mark.parametrize("fault", faulty_meshes())
def test_a_faulty_mesh_is_matched_or_refused_by_name(fault):
    mesh, model = faulty_meshes()[fault][0].update({"name": "odd.ply"}), untrained(width=8, depth=1)
    if fault in ("all on a line", "all at a point", "no faces", "empty"):
        with pytest.raises(ValueError, match=r"odd\.ply has no surface"):
            model.match(mesh)
    else:
        with pytest.raises(ValueError, match=r"odd\.ply is too unlike"):
            ShapeMatcher(creatures(1)[0], "extrinsic").match(mesh)
        matches = model.match(mesh, force=True)
        assert matches.shape == (len(mesh.pos),)
        assert 0 <= matches.min() <= matches.max() < 150


@pytest.mark.parametrize("design", DESIGNS)
def test_a_file_keeps_the_template_and_the_matches(design, tmp_path):
    template = blob().update({"point_index": torch.tensor([4, 4, 9])})
    model = ShapeMatcher(template, design)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert all(torch.equal(loaded.template[key], template[key]) for key in ("pos", "face", "point_index"))
    assert torch.equal(loaded.match(blob(170)), model.match(blob(170)))
    assert model.network.training


def test_a_version_1_file_gives_its_logits():
    model = load(MODELS_1 / "matcher.safetensors")
    expected = json.loads((MODELS_1 / "matcher_outputs.json").read_text())
    logits = model(model.prepare(model.template), torch.arange(8), torch.arange(4))
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-3, rtol=1e-3)
    assert np.mean(model.match(model.template).numpy() == expected["matches"]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "best"}, "unknown design 'best'"),
        ({"width": 0}, "width must be .* got 0"),
        ({"resolution": 2.5}, "resolution must be .* got 2.5"),
        ({"design": "paper", "depth": 3}, "depth is for the diffusion design"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ShapeMatcher(blob(), **options)
