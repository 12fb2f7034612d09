import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from tgx.datasets import ks1d, nlse1d
from tgx.datasets.fields.reading import read_pairs
from tgx.tasks import train_operator
from tgx.tasks.fields import boundary_trial as field_trial
from tgx.tasks.fields.boundary import choose_boundary
from tgx.tasks.fields.samples import split_samples

pytestmark = pytest.mark.filterwarnings("error")
ENDS = {"periodic": "periodic", "fixed": "zero", "insulated": "zero"}


def second_differences(size, ends):
    matrix = 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    if ends == "periodic":
        matrix[0, -1] = matrix[-1, 0] = -1
    if ends == "insulated":
        matrix[0, 0] = matrix[-1, -1] = 1
    return matrix * size**2


def solve(x, ends, screening):
    """u from (screening - Δ) u = x, with one kind of ends for each axis."""
    first, *second = map(second_differences, x.shape[1:], ends)
    matrix = (
        np.kron(first, np.eye(len(second[0]))) + np.kron(np.eye(len(first)), *second) if second else first
    )
    u = (x.reshape(len(x), -1) @ np.linalg.inv(matrix + screening * np.eye(len(matrix)))).reshape(x.shape)
    return u / u.std()


def draw(kind, grid, count=120):
    noise = np.random.default_rng(0).standard_normal((count, *grid))
    if kind == "random":
        return noise
    mode = "reflect" if kind == "not joining" else "wrap"
    smooth = gaussian_filter(noise, grid[0] / 12, mode=mode, axes=range(1, noise.ndim))
    return 1.0 * (smooth > 0) if kind == "mask" else smooth / smooth.std()


def choose(x, y):
    return choose_boundary(*(torch.tensor(each).float()[:, None] for each in (x, y)))


MAPS = {
    "long reach": lambda x, ends: solve(x, ends, 1),
    "short reach": lambda x, ends: solve(x, ends, 400),
    "nonlinear": lambda x, ends: np.tanh(2 * solve(x + x**2, ends, 100)),
    "noisy": lambda x, ends: solve(x, ends, 10) + np.random.default_rng(1).normal(0, 0.02, x.shape),
}


@pytest.mark.parametrize("ends", ENDS)
@pytest.mark.parametrize("grid", [(64,), (16, 16)])
@pytest.mark.parametrize("name", MAPS)
def test_the_ends_of_the_equation_are_found(name, grid, ends):
    for kind in "random", "smooth", "mask":
        x = draw(kind, grid)
        assert choose(x, MAPS[name](x, [ends] * len(grid))) == ENDS[ends], kind


@pytest.mark.parametrize("ends", ENDS)
@pytest.mark.parametrize("name", MAPS)
def test_the_map_decides_and_not_its_inputs(name, ends):
    x = draw("not joining", (64,))
    assert choose(x, MAPS[name](x, [ends])) == ENDS[ends]


@pytest.mark.parametrize("ends", [("periodic", "fixed"), ("insulated", "periodic")])
def test_one_axis_with_walls_is_enough(ends):
    x = draw("smooth", (16, 16))
    assert choose(x, MAPS["nonlinear"](x, ends)) == "zero"


@pytest.mark.parametrize("kind", ["random", "smooth"])
@pytest.mark.parametrize("steps", [1, 10])
def test_transport_wraps_around_or_flows_in(kind, steps):
    x = draw(kind, (64,), 400)
    moved = np.roll(x, steps, 1)
    assert choose(x, np.tanh(x + moved)) == "periodic"
    moved[:, :steps] = 0
    assert choose(x, moved) == "zero"


def test_a_periodic_grid_may_hold_both_its_end_points():
    x = draw("smooth", (63,))
    closed = [np.concatenate([each, each[:, :1]], 1) for each in (x, MAPS["nonlinear"](x, ["periodic"]))]
    assert choose(*closed) == "periodic"


@pytest.mark.parametrize("ends", ["periodic", "fixed"])
def test_inputs_made_of_sines_alone(ends):
    x = draw("smooth", (64,))
    x -= x[:, ::-1].copy()
    assert choose(x, np.tanh(2 * solve(x, [ends], 100))) == ENDS[ends]


def test_a_coordinate_channel_is_no_wall():
    x = draw("smooth", (64,))
    inputs = torch.tensor(np.stack([x, np.linspace(0, 1, 64) + 0 * x], 1))
    assert choose_boundary(inputs, torch.tensor(MAPS["nonlinear"](x, ["periodic"]))[:, None]) == "periodic"


@pytest.mark.parametrize("problem", [nlse1d, ks1d])
def test_the_generated_problems_are_periodic(problem):
    assert choose_boundary(*(fields[:, None] for fields in problem(60))) == "periodic"


def test_real_data(real_data):
    folder = real_data("pde")
    assert choose_boundary(*read_pairs(folder / "darcy_train_16.pt")[:2]) == "zero"
    assert choose_boundary(*read_pairs(folder / "burgers_train_16.pt")[:2]) == "periodic"


@pytest.mark.parametrize("ends", ["periodic", "fixed"])
def test_the_default_trains_as_the_right_flag_does_whatever_is_held_out(ends):
    x = draw("random", (32,), 60)
    y, options = solve(x, [ends], 1), {"steps": 5, "rank": 2, "depth": 1, "device": "cpu"}
    test = split_samples(60, 0)[2]
    y[test] = 1000 * solve(x, ["insulated"], 1)[test]
    chosen, told = (train_operator(data=(x, y), boundary=each, **options) for each in (None, ENDS[ends]))
    assert chosen.boundary == ENDS[ends]
    assert chosen.relative_error == told.relative_error


def test_a_long_run_tries_both_where_no_convolution_fits(monkeypatch):
    x = draw("not joining", (64,), 400)
    y = np.tanh(x + np.roll(x, 1, 1))
    assert choose(x, y) == "zero"
    monkeypatch.setattr(field_trial, "SHORTEST_RUN_STEPS", 5)
    options = {"steps": 5, "rank": 2, "depth": 1, "device": "cpu"}
    chosen, told = (train_operator(data=(x, y), boundary=each, **options) for each in (None, "periodic"))
    assert (chosen.boundary, chosen.relative_error) == ("periodic", told.relative_error)


def test_the_trial_finds_walls_that_no_seam_shows(monkeypatch):
    x = draw("smooth", (64,), 200)
    x -= x[:, ::-1].copy()
    y = solve(x**2, ["fixed"], 100)
    monkeypatch.setattr(field_trial, "SHORTEST_RUN_STEPS", 1)
    assert (choose(x, y), train_operator(data=(x, y), steps=1, device="cpu").boundary) == ("periodic", "zero")
