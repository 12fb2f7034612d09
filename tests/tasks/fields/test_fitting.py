import pytest
import torch
from torch.nn import Conv1d

from tgx.tasks.budget import Budget
from tgx.tasks.fields.fitting import fit_fields
from tgx.tasks.fields.samples import fit_normalization, split_samples
from tgx.tasks.fields.scores import relative_errors
from tgx.tasks.fields.settings import OperatorSettings, resolve
from tgx.tasks.fields.steps import Step, weighted_errors

OPTIMIZERS = ["soap", "adam", "nadam"]


def settings(**given):
    return resolve("tuned", "1d", OperatorSettings(**given), symmetric=False)


def samples(count, sign=1):
    x = torch.randn(count, 1, 16)
    return fit_normalization(x, sign * x).apply(x, sign * x)


@pytest.mark.parametrize("kind", ["standard", "paper"])
def test_the_loss_of_one_channel_is_the_error_on_raw_fields(kind):
    x, y = torch.rand(9, 1, 16), 5 + 30 * torch.randn(9, 1, 16)
    normalization = fit_normalization(x, y, kind)
    normal, output = normalization.apply(x, y), torch.randn(9, 1, 16)
    raw = normalization.y_mean[:, None] + normalization.y_std[:, None] * output
    wanted = (raw - y).flatten(1).norm(dim=1) / y.flatten(1).norm(dim=1)
    torch.testing.assert_close(weighted_errors(output, normal.y, normal.weight), wanted)
    torch.testing.assert_close(relative_errors(raw, y).float(), wanted)
    if kind == "paper":
        torch.testing.assert_close(normal.x, x / (2 * x.mean()) - 0.5)
        torch.testing.assert_close(normal.y, y - y.mean((0, 2), keepdim=True))


@pytest.mark.parametrize("kind", ["standard", "paper"])
def test_an_error_of_one_spread_costs_the_same_in_each_channel(kind):
    y = torch.randn(9, 2, 16) * torch.tensor([[500], [0.01]]) + torch.tensor([[101325], [0]])
    normalization = fit_normalization(y, y, kind)
    normal, shifts = normalization.apply(y, y), torch.diag(y.std((0, 2)) / normalization.y_std)[:, :, None]
    for loss in weighted_errors, lambda output, y, _: (output - y).square().mean():
        first, second = (loss(normal.y + shift, normal.y, normal.weight) for shift in shifts)
        torch.testing.assert_close(first, second, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("count", "held"), [(3, 1), (100, 10), (20_000, 1000)])
def test_the_split_is_a_partition(count, held):
    parts = split_samples(count, 0)
    assert [len(part) for part in parts[1:]] == [held, held]
    assert torch.cat(parts).sort().values.tolist() == list(range(count))


@pytest.mark.parametrize("loss", ["relative", "mse"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_module_learns(optimizer, loss):
    data, chosen = samples(32), settings(optimizer=optimizer, loss=loss, lr=0.1, augment=True)
    fit = fit_fields(Conv1d(1, 1, 3, padding=1), data, data, chosen, Budget(steps=150))
    assert fit.steps == 150
    assert fit.validation_error < 0.02


def test_the_best_weights_are_kept():
    model, validation = Conv1d(1, 1, 1), samples(2, sign=-1)  # training only makes these worse
    torch.nn.init.constant_(model.weight, -1)
    fit = fit_fields(model, samples(32), validation, settings(optimizer="adam", lr=0.1), Budget(steps=100))
    error = weighted_errors(model(validation.x), validation.y, validation.weight).mean().item()
    assert model.weight < 0
    assert fit.validation_error == pytest.approx(error)


def test_the_time_includes_validation_and_the_whole_schedule(monkeypatch):
    model, rates, costs = Conv1d(1, 1, 1), [], {True: 0.0, False: 0.0}

    def tick(module, inputs):
        costs[module.training] += len(inputs[0]) * (0.003 if module.training else 0.001)

    model.register_forward_pre_hook(tick)
    monkeypatch.setattr("tgx.tasks.budget.perf_counter", lambda: sum(costs.values()))
    monkeypatch.setattr(Step, "_set_lr", lambda _, lr: rates.append(lr))
    fit = fit_fields(model, samples(64), samples(64), settings(optimizer="adam", lr=1.0), Budget(seconds=60))
    assert 59.5 < fit.seconds <= 60
    assert 3 * 0.064 < costs[False] < 0.03 * 60
    assert max(rates[0], rates[-1]) < 0.1 < 0.95 < max(rates) <= 1
