import numpy as np
import pytest
import torch

from tests.other_device import DEVICES, Calls, run_on
from tgx.graph import cluster_tree, periodic_grid
from tgx.models import MNN
from tgx.tasks.soap import DECAY, EPSILON, MOMENTUM, Soap
from tgx.tasks.soap_matrices import PADDING, as_real, matrix_positions


@pytest.mark.parametrize(
    "build",
    [
        lambda: MNN(periodic_grid((32,), 2), 3, 2, out_channels=2),
        lambda: MNN(periodic_grid((8, 16), 2, boundary="zero"), 2, 2, "mixed", nested=True, bias=False),
        lambda: MNN(cluster_tree(torch.rand(70, 2), 4), 2, 2),
        lambda: torch.nn.Sequential(torch.nn.Conv1d(2, 3, 5), torch.nn.Linear(2, 3, dtype=torch.cfloat)),
    ],
)
def test_the_matrices_hold_each_parameter_once(build):
    model = build()
    parameters = list(model.parameters())
    positions = torch.cat([stack.flatten() for stack in matrix_positions(model, parameters)])
    count = sum(as_real(parameter).numel() for parameter in parameters)
    assert positions[positions != PADDING].sort().values.tolist() == list(range(count))


def test_with_no_side_to_rotate_it_is_adam():
    ours, theirs = (torch.nn.ParameterList([torch.ones(5).double()]) for _ in range(2))
    adam = torch.optim.Adam(theirs.parameters(), 0.1, (MOMENTUM, DECAY), EPSILON)
    for model, optimizer in (ours, Soap(ours, 0.1)), (theirs, adam):
        for _ in range(20):
            optimizer.zero_grad()
            (model[0] * torch.arange(1, 6)).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours[0], theirs[0])


def dense_soap(gradients, lr):
    """The weights after each step, from 0. One Kronecker product rotates the flattened matrix."""
    rows, columns = gradients[0].shape
    left, right, rotation = np.zeros((rows, rows)), np.zeros((columns, columns)), np.eye(rows * columns)
    weight, mean, square = np.zeros((3, rows * columns))  # only the second moment is kept rotated
    for step, gradient in enumerate(gradients):
        if step % 2 == 0:
            left, right = DECAY**2 * left + gradient @ gradient.T, DECAY**2 * right + gradient.T @ gradient
        if step in (0, 4, 16, 40):
            before, rotation = rotation, np.kron(np.linalg.eigh(left)[1], np.linalg.eigh(right)[1])
            square = (rotation.T @ before) ** 2 @ square
        mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient.ravel()
        square = DECAY * square + (1 - DECAY) * (rotation.T @ gradient.ravel()) ** 2
        correction = (1 - DECAY ** (step + 1)) ** 0.5 / (1 - MOMENTUM ** (step + 1))
        weight = weight - lr * correction * rotation @ (rotation.T @ mean / (np.sqrt(square) + EPSILON))
        yield weight.reshape(rows, columns)


@pytest.mark.parametrize("kind", DEVICES[::2])
def test_it_takes_the_same_steps_on_another_device(kind):
    run_on(kind, check_against_dense_steps)


def test_each_matrix_takes_adams_step_in_its_own_eigenbases():
    check_against_dense_steps("cpu")


def check_against_dense_steps(device):
    shapes = (4, 3), (4, 3), (2, 3), (1, 2)  # the first two run as a batch, and no eigenvalue repeats
    model = torch.nn.ParameterList(torch.zeros(shape).double() for shape in shapes).to(device)
    # A first rotated gradient is diagonal. At this size, the rounding beside that stays far below epsilon.
    gradients = [1e-3 * torch.randn(45, *shape).double() for shape in shapes]
    optimizer, expected = Soap(model, 0.1), [list(dense_soap(each.numpy(), 0.1)) for each in gradients]
    for step in range(45):
        for weight, each in zip(model, gradients, strict=True):
            weight.grad = each[step].to(device)
        optimizer.step()
        for weight, each in zip(model, expected, strict=True):
            np.testing.assert_allclose(weight.detach().cpu(), each[step], rtol=0, atol=1e-6)


def test_a_step_makes_a_call_for_each_product_and_few_more():
    model = MNN(periodic_grid((320,), 5), 12)
    optimizer = Soap(model, 0.01)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    with Calls() as calls:
        optimizer.step()
        optimizer.step()
    # Twelve shapes have two sides each. A step turns each side forth and back, and every other observes it.
    assert (calls.names.count("bmm"), calls.names.count("baddbmm_")) == (2 * 48, 24)
    assert len(calls.names) <= 2 * (60 + 14)


def test_it_beats_adam_on_ill_conditioned_least_squares():
    turn = torch.linalg.qr(torch.randn(12, 12).double()).Q
    x = torch.randn(200, 12).double() * torch.logspace(0, -2, 12) @ turn
    truth = torch.randn(4, 12).double()

    def error(make_optimizer):
        model = torch.nn.Linear(12, 4, bias=False).double()
        optimizer = make_optimizer(model)
        for step in range(500):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 500)
            optimizer.zero_grad()
            (model(x) - x @ truth.T).square().mean().backward()
            optimizer.step()
        return float((model.weight.detach() - truth).norm() / truth.norm())

    adam = error(lambda model: torch.optim.Adam(model.parameters(), betas=(MOMENTUM, DECAY)))
    assert error(lambda model: Soap(model, 0.1)) < adam / 10
