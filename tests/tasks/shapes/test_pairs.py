import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from tests.surfaces import as_mesh, blob, cut_away, faulty_meshes, renumbered, sheet, with_seam
from tgx.datasets import creatures, read_shapes
from tgx.mesh import match_scores
from tgx.mesh.resampling import decimate, subdivide, unchanged
from tgx.tasks import match_pair, train_matcher

TEMPLATE, SOURCE, TARGET = creatures(3)
TRUTH = torch.arange(len(SOURCE.pos))


def moved(mesh):
    """Turned, scaled, shifted, rounded and shuffled; and each vertex's old number."""
    order = torch.randperm(len(mesh.pos))
    pos = Rotation.random(random_state=1).apply(mesh.pos.numpy()) * 37 + 50
    return renumbered(Data(pos=torch.from_numpy(pos).float(), face=mesh.face.flip(1)), order), order


@pytest.fixture(scope="module")
def matches():
    return match_pair(SOURCE, TARGET)


def test_two_poses_are_matched_whatever_their_place_and_order(matches):
    assert matches.dtype == torch.int64
    assert match_scores(TARGET, matches, TRUTH).mean_error < 0.01
    (source, old_source), (target, old_target) = moved(SOURCE), moved(TARGET)
    assert (old_target[match_pair(source, target)] == matches[old_source]).double().mean() > 0.99


def test_other_triangles_and_unused_vertices():
    fine = subdivide(unchanged(SOURCE.pos, SOURCE.face))
    coarse = decimate(unchanged(TARGET.pos, TARGET.face), 900)
    target = Data(pos=torch.cat([coarse.pos + 1e-3, coarse.pos]), face=coarse.face + len(coarse.pos))
    found = match_pair(Data(pos=fine.pos, face=fine.face), target)[TRUTH]
    assert match_scores(target, found, coarse.nearest_vertices() + len(coarse.pos)).mean_error < 0.015


@pytest.mark.parametrize("mesh", [blob(), TEMPLATE, with_seam(blob())[0]], ids=["blob", "symmetric", "seam"])
def test_a_rigid_copy_is_matched_exactly(mesh):
    copy, order = moved(mesh)
    assert torch.equal(match_pair(copy, mesh), order)


def test_a_shuffled_copy_is_exact_even_if_a_turn_would_fit_too():
    mesh, order = sheet(5, 5), torch.randperm(25)
    assert torch.equal(match_pair(renumbered(mesh, order), mesh), order)


def test_triangles_and_landmarks_choose_among_rigid_symmetries():
    mesh = sheet(8, 6)  # whose diagonals follow no pattern
    copy, order = moved(mesh)
    assert torch.equal(match_pair(copy, mesh), order)
    corners = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    solid = as_mesh(corners, [[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]])
    assert match_pair(solid, solid, landmarks=[[0, 1], [1, 0]]).tolist() == [1, 0, 3, 2]


def test_a_far_unused_vertex_does_not_make_two_poses_copies(matches):
    far = [
        Data(pos=torch.cat([each.pos + 1e7, 0 * each.pos[:1]]), face=each.face) for each in (SOURCE, TARGET)
    ]
    assert (match_pair(*far)[:-1] == matches).double().mean() > 0.99


def test_the_default_dtype_and_autocast_change_nothing(matches):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            assert (match_pair(SOURCE, TARGET) == matches).double().mean() > 0.99
        model = train_matcher([blob()], steps=1, width=4, depth=1, root=None).model
        assert match_pair(blob(100), blob(), model=model, landmarks=[[0, 0]]).shape == (100,)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_mirror_image_is_not_a_copy():
    mirrored = as_mesh(SOURCE.pos * torch.tensor([-1, 1, 1]), SOURCE.face.flip(0).T)
    twin = torch.cdist(TEMPLATE.pos * torch.tensor([-1, 1, 1]), TEMPLATE.pos).argmin(1)
    assert match_scores(SOURCE, match_pair(mirrored, SOURCE), twin).mean_error < 0.015


@pytest.mark.parametrize("turns", [0, 1])
def test_landmarks_choose_among_symmetries(turns):
    """An ellipsoid fits a longer one in four ways."""
    trimesh = pytest.importorskip("trimesh")
    ball = trimesh.creation.icosphere(3)
    source, target = (as_mesh(ball.vertices * [1, 1.5, length], ball.faces) for length in (2.3, 2.5))
    unit = torch.tensor(np.array(ball.vertices))
    truth = torch.cdist(unit * torch.tensor([1, (-1) ** turns, (-1) ** turns]), unit).argmin(1)
    marks = torch.stack([unit[:, 2].argmax(), unit[:, 1].argmax()])
    found = match_pair(source, target, landmarks=torch.stack([marks, truth[marks]], 1))
    assert torch.equal(found[marks], truth[marks])
    assert match_scores(target, found, truth).mean_error < 0.03


def test_a_file_of_landmarks_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "marks.csv").write_bytes(b"\xef\xbb\xbfsource,target\r\n3,3\r\n\r\n7;7 # nose\r\n")
    assert torch.equal(match_pair(blob(), blob(), landmarks=tmp_path / "marks.csv"), torch.arange(150))


@pytest.mark.parametrize(
    ("landmarks", "message"),
    [
        ("1 2\n3\n", "marks.txt: line 2 must hold a vertex of the source and one of the target"),
        ("1 150\n", "line 1 is out of range, for the target has vertices 0 to 149"),
        ("1 2.5\n", "not a whole number"),
        ("# none\n", "no landmarks"),
        ([[1, 2], [1, 3]], "vertex 1 two different matches"),
        ([1, 2], r"\[pairs, 2\]"),
        ([[-1, 2]], "holds -1, but the source has 150"),
    ],
)
def test_bad_landmarks(landmarks, message, tmp_path):
    if isinstance(landmarks, str):
        (tmp_path / "marks.txt").write_text(landmarks)
        landmarks = tmp_path / "marks.txt"
    with pytest.raises(ValueError, match=message):
        match_pair(blob(), blob(), landmarks=landmarks)


def test_a_part_needs_a_model():
    with pytest.warns(UserWarning, match="use a model"):
        match_pair(cut_away(SOURCE, 0.4, (0, 1, 0)), TARGET)


@pytest.mark.parametrize("fault", list(faulty_meshes())[::3])
@pytest.mark.filterwarnings("ignore:one of")
def test_a_faulty_mesh_is_matched_or_refused_by_name(fault):
    mesh = faulty_meshes()[fault][0]
    try:
        found = match_pair(mesh, blob())
    except ValueError as error:
        assert "the source has no" in str(error)  # noqa: PT017
    else:
        assert found.shape == (len(mesh.pos),)


def test_a_dancer_is_not_turned_round(real_data):
    shapes = read_shapes(real_data("correspondence") / "samba.npz")
    found = match_pair(shapes[63], shapes[28])[::20]
    assert match_scores(shapes[28], found, shapes[28].point_index[::20]).mean_error < 0.06
