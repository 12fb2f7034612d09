import pytest
import torch

from tgx._ops.csr import Csr
from tgx._ops.sparse.paths import make_steps

NAN, INF = float("nan"), float("inf")
LONGEST_SHORT_ROW, PIECE_LENGTH = 32, 512  # of the GPU's kernels
SHORT = [3, 0, 1, 4, 5, 0, 9, 2, 8, 1, 0]
LONG = [LONGEST_SHORT_ROW + 1, 0, LONGEST_SHORT_ROW, 2, LONGEST_SHORT_ROW + 7, 0, 1]
HUBS = [1, PIECE_LENGTH + 1, 0, PIECE_LENGTH, 2 * PIECE_LENGTH, *LONG, *SHORT]

CASES = {
    "one-entry": ([1], 1, torch.float32, torch.int32),
    "no-entries": ([0, 0, 0], 5, torch.float32, torch.int32),
    "many-rows": (SHORT * 25, 1, torch.float64, torch.int32),
    "odd-width": (SHORT * 4, 7, torch.float32, torch.int64),
    "odd-column-tiles": (SHORT, 33, torch.float64, torch.int64),
    "wide": (SHORT[:4], 1028, torch.float32, torch.int32),
    "long-rows": (LONG, 70, torch.float32, torch.int32),
    "only-a-hub": ([2 * PIECE_LENGTH], 132, torch.float32, torch.int32),
    "hubs": (HUBS, 6, torch.float64, torch.int64),
}


def random_matrix(degrees, device, dtype=torch.float64, index=torch.int32, num_cols=None):
    """Unsorted and repeated columns, with weights that keep every row's norm near 1."""
    degree = torch.tensor(degrees)
    rowptr = torch.tensor([0, *degrees]).cumsum(0)
    col = torch.randint(num_cols or len(degrees), (sum(degrees),))
    value = torch.randn(sum(degrees), dtype=dtype) / degree.repeat_interleave(degree).sqrt()
    return Csr(rowptr.to(device, index), col.to(device, index), value.to(device))


def dense(matrix, num_cols=None):
    out = matrix.value.new_zeros(matrix.num_rows, num_cols or matrix.num_rows, dtype=torch.float64)
    return out.index_put_((matrix.rows(), matrix.col), matrix.value.double(), accumulate=True)


def blocks(matrix, width, count):
    return [matrix.value.new_empty(matrix.num_rows, width).normal_() for _ in range(count)]


def assert_matches(actual, expected, dtype):
    tolerance = 1e-4 if dtype == torch.float32 else 1e-12
    torch.testing.assert_close(actual, expected.to(dtype), rtol=tolerance, atol=tolerance)


@pytest.fixture(autouse=True)
def nan_in_fresh_memory(monkeypatch):
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        out = new_empty(*args, **kwargs)
        return out.fill_(NAN) if out.is_floating_point() else out

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


pytestmark = pytest.mark.usefixtures("small_graphs_have_pieces")


@pytest.fixture(params=CASES)
def case(request, device):
    degrees, width, dtype, index = CASES[request.param]
    return random_matrix(degrees, device, dtype, index), width, dtype


def test_product(case):
    matrix, width, dtype = case
    steps = make_steps(matrix, width)
    cur, prev = blocks(matrix, width, 2)
    product = dense(matrix) @ cur.double()
    expected = 2 * product - prev
    assert_matches(steps.product(cur), product, dtype)
    assert_matches(steps.product(cur, prev, 2.0), expected, dtype)


@pytest.mark.parametrize("num_cols", [1, 50])
def test_product_with_a_rectangular_matrix(device, num_cols):
    matrix = random_matrix(SHORT + LONG, device, num_cols=num_cols)
    cur = torch.randn(num_cols, 3, dtype=torch.float64, device=device)
    assert_matches(make_steps(matrix, 3).product(cur), dense(matrix, num_cols) @ cur, torch.float64)


@pytest.mark.parametrize(("shared", "has_prev", "scale"), [(True, False, 2.0), (False, True, 1.0)])
def test_descend(case, shared, has_prev, scale):
    matrix, width, dtype = case
    cur, prev, x = blocks(matrix, width, 3)
    c = cur.new_empty(2, 1 if shared else width).normal_()[1]
    expected = scale * dense(matrix) @ cur.double() - has_prev * prev + c.double() * x
    term = make_steps(matrix, width).descend(cur, prev if has_prev else None, scale, c, x)
    assert_matches(term, expected, dtype)


@pytest.mark.parametrize(("shared", "has_prev", "scale"), [(True, True, 2.0), (False, False, 1.0)])
def test_ascend(case, shared, has_prev, scale):
    matrix, width, dtype = case
    cur, prev, total, x = blocks(matrix, width, 4)
    c = cur.new_empty(2, 1 if shared else width).normal_()[1]
    dots = cur.new_full((3, len(c)), NAN)
    expected = scale * dense(matrix) @ cur.double() - has_prev * prev
    expected_total = total + c * expected
    term = make_steps(matrix, width).ascend(cur, prev if has_prev else None, scale, c, total, x, dots[1])
    assert_matches(term, expected, dtype)
    assert_matches(total, expected_total, dtype)
    assert_matches(dots[1], (expected * x).sum_to_size(c.shape), dtype)
    assert dots[::2].isnan().all()


def test_add_sampled(case):
    matrix, width, dtype = case
    left, right = blocks(matrix, width, 2)
    out = torch.randn_like(matrix.value)
    expected = out + 2 * (left.double() @ right.double().T)[matrix.rows(), matrix.col]
    make_steps(matrix, width).add_sampled(left, right, 2.0, out)
    assert_matches(out, expected, dtype)


def test_hub_with_more_pieces_than_one_trip_adds(device):
    matrix = random_matrix([2, 33 * PIECE_LENGTH + 1, 0], device)
    (cur,) = blocks(matrix, 64, 1)
    assert_matches(make_steps(matrix, 64).product(cur), dense(matrix) @ cur, torch.float64)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("poison", [NAN, INF])
def test_poison_reaches_only_the_rows_that_read_it(device, poison):
    matrix = random_matrix(SHORT + HUBS, device)
    matrix.col.clamp_(min=1)[4] = 0  # row 0 is what a masked lane would read; only row 3 really does
    cur, x = blocks(matrix, 3, 2)
    cur[0], matrix.value[0] = poison, poison
    steps = make_steps(matrix, 3)
    spoiled = ~steps.product(cur).isfinite().all(1)
    assert spoiled.nonzero().flatten().tolist() == [0, 3]
    out = torch.zeros_like(matrix.value)
    steps.add_sampled(x, cur, 1.0, out)
    assert (~out.isfinite()).nonzero().flatten().tolist() == [4]


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_infinite_dot_is_not_turned_into_nan(device):
    matrix = random_matrix(LONG, device)
    matrix.value[0] = INF
    cur, total, x = (block.abs() for block in blocks(matrix, 3, 3))
    dot = cur.new_empty(1)
    make_steps(matrix, 3).ascend(cur, None, 1.0, cur.new_ones(1), total, x, dot)
    assert dot.item() == INF


def test_structure_first_seen_in_inference_mode_serves_later_passes(device):
    matrix = random_matrix(HUBS, device)
    (cur,) = blocks(matrix, 2, 1)
    with torch.inference_mode():
        make_steps(matrix, 2).product(cur)
    reweighted = matrix._replace(value=-matrix.value)
    out = make_steps(reweighted, 2).product(cur)
    assert not out.is_inference()
    assert_matches(out, dense(reweighted) @ cur, torch.float64)
