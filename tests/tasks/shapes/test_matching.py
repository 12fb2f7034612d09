import pytest
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Data

from tests.surfaces import blob, cut_away
from tgx._storage import CACHE
from tgx.datasets import creatures
from tgx.mesh import match_scores
from tgx.mesh.resampling import decimate, subdivide, unchanged
from tgx.models import ShapeMatcher
from tgx.tasks import evaluate_matcher, match_pair, predict_matches, train_matcher
from tgx.tasks.shapes import steps as shape_steps

SMALL = {"width": 8, "depth": 1, "resolution": 150, "root": None}


@pytest.fixture(scope="module")
def shapes():
    """Stretched copies of a lopsided blob, which has no symmetry to be slow to learn."""
    template, stretch = blob(300), torch.rand(10, 3, generator=torch.Generator().manual_seed(0))
    return [Data(pos=template.pos * (1 + each / 5), face=template.face) for each in stretch]


@pytest.fixture(scope="module")
def trained(shapes):
    return train_matcher(shapes, steps=160, width=32, depth=2, root=None)


def test_it_learns_to_match_new_poses(trained, shapes):
    assert (trained.holdout, trained.steps, trained.copies) == (2, 160, 20)
    assert trained.scores.errors.shape == (2, 300)
    assert trained.scores.mean_error < 0.02  # about 0.45 by chance
    assert torch.equal(evaluate_matcher(trained.model, shapes, last=2).errors, trained.scores.errors)


def test_it_matches_another_triangulation(trained, shapes):
    pos, face, *_ = decimate(unchanged(shapes[-1].pos, shapes[-1].face), 180)
    truth = torch.from_numpy(KDTree(shapes[-1].pos).query(pos)[1])
    matches = predict_matches(trained.model, Data(pos=pos, face=face))
    assert match_scores(shapes[0], matches, truth).mean_error < 0.04


def test_it_matches_a_part_to_the_template_and_to_another_shape(shapes):
    part = cut_away(shapes[-1], 0.2, (1, 0, 1))
    truth = torch.cdist(part.pos, shapes[-1].pos).argmin(1)
    model = train_matcher(shapes[:8], steps=480, width=32, depth=2, holdout=0, root=None).model
    assert match_scores(shapes[0], predict_matches(model, part), truth).mean_error < 0.05
    assert match_scores(shapes[-2], match_pair(part, shapes[-2], model=model), truth).mean_error < 0.05
    with pytest.raises(ValueError, match="too unlike"):
        predict_matches(model, cut_away(creatures(1)[0], 0.3, (0, 1, 0)))


def test_the_pairwise_error_is_that_of_the_pairs(trained, shapes):
    pairs = [(shapes[one], shapes[other]) for one, other in ((8, 7), (9, 8), (7, 9))]
    model = ShapeMatcher(shapes[0], width=8, depth=1)  # untrained, so that the errors are large
    errors = [match_scores(b, match_pair(a, b, model=model), torch.arange(300)).mean_error for a, b in pairs]
    found = evaluate_matcher(model, shapes, last=3, include_trained=True).pairwise_error
    assert found == pytest.approx(sum(errors) / 3, rel=1e-3)
    assert trained.scores.pairwise_error < 0.02


def test_it_matches_a_much_finer_mesh(trained, shapes):
    fine = subdivide(subdivide(unchanged(shapes[-1].pos, shapes[-1].face)))
    matches = predict_matches(trained.model, Data(pos=fine.pos, face=fine.face))
    assert match_scores(shapes[0], matches[:300], torch.arange(300)).mean_error < 0.01


def test_twins_on_a_seam_score_as_one_vertex(shapes):
    corners = shapes[0].face.T.flatten()
    soup = Data(pos=shapes[0].pos[corners], face=torch.arange(len(corners)).view(-1, 3).T)
    model = train_matcher([soup], steps=80, width=32, depth=1, augment=False, root=None).model
    scores = evaluate_matcher(model, [soup], include_trained=True)
    assert (scores.unreachable, scores.exact > 0.7) == (0, True)


def test_registered_points_stand_in_for_a_shared_numbering(shapes):
    def renumbered(shape):
        order = torch.randperm(len(shape.pos))
        return Data(pos=shape.pos[order], face=order.argsort()[shape.face], point_index=order.argsort())

    options = SMALL | {"steps": 5, "holdout": 1, "augment": False}
    plain = train_matcher(shapes[:2], **options)
    mixed = train_matcher([shapes[0], renumbered(shapes[1])], **options)
    assert torch.equal(plain.scores.errors, mixed.scores.errors)

    template, other = renumbered(shapes[0]), renumbered(shapes[1])
    result = train_matcher([template, other], **options | {"width": 32, "steps": 50})
    assert result.scores.mean_error < 0.1


def test_a_run_repeats_from_its_cache_and_a_damaged_copy_is_made_again(shapes, tmp_path, monkeypatch):
    def weights(meshes=shapes[:3], **changes):
        options = SMALL | {"steps": 24, "holdout": 0, "root": tmp_path} | changes
        return train_matcher(meshes, **options).model.classes.weight

    first, files = weights(), sorted(tmp_path.glob("matching/*"))
    assert len(files) == 3
    with monkeypatch.context() as patch:
        patch.setattr(ShapeMatcher, "_inputs", None)
        assert torch.equal(weights(), first)
    content, (metadata, tensors) = files[0].read_bytes(), CACHE.read(files[0])
    files[0].write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.warns(UserWarning, match="damaged"):
        assert torch.equal(weights(), first)
    remade = CACHE.read(files[0])  # safetensors writes the metadata in any order
    assert remade[0] == metadata
    torch.testing.assert_close(remade[1], tensors, atol=0, rtol=0)
    assert not torch.equal(weights([shapes[0], shapes[1], shapes[3]]), first)
    assert not torch.equal(weights(seed=1), first)
    with pytest.warns(UserWarning, match="without the cache"):
        assert torch.equal(weights(root=files[0]), first)


def test_the_time_covers_preparing_and_training(shapes, monkeypatch):
    ticks = iter(range(10**6))
    for module in "budget", "shapes.fitting":
        monkeypatch.setattr(f"tgx.tasks.{module}.perf_counter", lambda: next(ticks))
    result = train_matcher(shapes[:2], holdout=0, minutes=0.5, **SMALL)
    assert (result.copies, result.scores) == (8, None)
    assert 29 <= result.seconds <= 31


@pytest.mark.parametrize("design", ["paper", "extrinsic"])
def test_the_published_designs_train_on_the_shapes_as_they_are(design, shapes):
    result = train_matcher(shapes[:2], design=design, steps=3, resolution=150, holdout=0, root=None)
    assert result.copies == 2
    assert all(parameter.isfinite().all() for parameter in result.model.parameters())


def test_sampled_classes_hold_the_labels():
    labels = torch.tensor([70_000, 3, 3, 99_999])
    classes, places = shape_steps._sample_classes(labels, 100_000)
    assert torch.equal(classes[places], labels)
    assert 1900 < len(classes) == len(classes.unique()) <= 2048


def test_bad_shapes_are_named(shapes, trained):
    short = Data(pos=shapes[1].pos.repeat(2, 1), face=shapes[1].face)
    with pytest.raises(ValueError, match="shape 1 has 600 registered points"):
        train_matcher([shapes[0], short], steps=1)
    with pytest.raises(
        ValueError, match="shape 0 has 600 registered points, but the model's template has 300"
    ):
        evaluate_matcher(trained.model, [short])
    with pytest.raises(ValueError, match="shape 1 has a position that is not finite"):
        train_matcher([shapes[0], Data(pos=shapes[1].pos * torch.nan, face=shapes[1].face)], steps=1)
    with pytest.raises(ValueError, match="its point_index holds 300"):
        train_matcher([shapes[0].clone().update({"point_index": torch.tensor([300])})], steps=1)


@pytest.mark.parametrize("steps", [1, 20])
def test_divergence_is_an_error(shapes, steps):
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        train_matcher(shapes[:1], steps=steps, lr=1e30, **SMALL)
