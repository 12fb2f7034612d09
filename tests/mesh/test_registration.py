import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from tests.surfaces import as_mesh, renumbered, sphere
from tgx.datasets import creatures, read_shapes
from tgx.mesh import write
from tgx.mesh.registration import are_among, check_registered, sketch
from tgx.mesh.resampling import decimate, unchanged
from tgx.models import ShapeMatcher
from tgx.tasks import evaluate_matcher, train_matcher

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TEMPLATE, POSED, *OTHERS = creatures(6)
INDEX = torch.arange(len(POSED.pos))
SHUFFLE = torch.randperm(len(INDEX), generator=torch.Generator().manual_seed(0))
ORDERS = {
    "shuffled": SHUFFLE,
    "reversed": INDEX.flip(0),
    "off by one": INDEX.roll(1),
    "by height": POSED.pos[:, 1].argsort(),
    "a tenth shuffled": INDEX.index_put((SHUFFLE[:96],), SHUFFLE[:96].roll(1)),
}


@pytest.mark.parametrize("order", ORDERS)
def test_another_vertex_order_is_refused_in_files_and_in_memory(tmp_path, order):
    other = renumbered(POSED, ORDERS[order])
    write(tmp_path / "a.ply", TEMPLATE)
    write(tmp_path / "b.ply", other)
    with pytest.raises(ValueError, match=r"b\.ply is not registered to .*a\.ply.* different orders"):
        train_matcher(tmp_path, steps=1, root=None)
    with pytest.raises(ValueError, match="shape 2 is not registered"):
        train_matcher([TEMPLATE, POSED, other], steps=1, root=None)


def test_evaluation_compares_with_the_models_template():
    with pytest.raises(ValueError, match="not registered to the model's template"):
        evaluate_matcher(ShapeMatcher(TEMPLATE, "extrinsic"), [renumbered(POSED, SHUFFLE)])


@pytest.mark.parametrize("place", [0, 1])
def test_shuffled_positions_under_one_list_of_faces(tmp_path, place):
    pos = torch.stack([TEMPLATE.pos, POSED.pos])
    pos[place] = pos[place, SHUFFLE]
    np.savez(tmp_path / "set.npz", pos=pos, face=POSED.face.T)
    with pytest.raises(ValueError, match="not registered"):
        read_shapes(tmp_path / "set.npz")


def test_other_triangles_on_the_same_points_are_registered(tmp_path):
    ball = sphere(200)
    egg = ball.pos * torch.tensor([1, 1.5, 2.5])
    other = ConvexHull(torch.nn.functional.normalize(egg)).simplices
    assert len(set(map(frozenset, other.tolist())) - set(map(frozenset, ball.face.T.tolist()))) > 100
    write(tmp_path / "a.off", ball)
    write(tmp_path / "b.off", as_mesh(egg * 50, other))
    assert train_matcher(tmp_path, steps=1, width=4, depth=1, root=None).steps == 1


@pytest.mark.parametrize(
    ("points", "wrong"),
    [(40, lambda shapes: shapes[0].point_index.flip(0)), (900, lambda shapes: shapes[1].point_index)],
    ids=["a few in another order", "another mesh's"],
)
def test_lists_of_points_are_checked_too(points, wrong):
    def remeshed(shape, vertices):
        pos, face, *_ = decimate(unchanged(shape.pos, shape.face), vertices)
        return Data(
            pos=pos, face=face, point_index=torch.tensor(KDTree(pos).query(shape.pos[SHUFFLE[:points]])[1])
        )

    template, shapes = remeshed(TEMPLATE, 700), [remeshed(shape, 300) for shape in OTHERS]
    check_registered(template, shapes)
    shapes[0].point_index = wrong(shapes)
    with pytest.raises(ValueError, match="not registered"):
        check_registered(template, shapes)


def test_a_sketch_knows_its_shape_however_that_is_stored():
    turned = torch.from_numpy(Rotation.random(random_state=0).apply(POSED.pos.numpy()))
    copies = [
        POSED.clone().update({"pos": POSED.pos.round(decimals=4)}),
        POSED.clone().update({"pos": turned * 0.1 + 5e6}),
        renumbered(POSED, SHUFFLE).update({"point_index": SHUFFLE.argsort()}),
    ]
    nearly = POSED.clone().update({"pos": POSED.pos.lerp(TEMPLATE.pos, 0.02)})
    found = are_among([sketch(shape) for shape in [*copies, nearly, *OTHERS]], [sketch(POSED)])
    assert found == [True] * 3 + [False] * 5


def test_sketches_stay_as_model_files_hold_them():
    assert sketch(TEMPLATE) == pytest.approx(
        [-0.0942394, -0.8352275, 0.6448956, -0.1734856, -0.8632542, 0.1445313, -0.6357531, 0.3728474],
        abs=1e-6,
    )
