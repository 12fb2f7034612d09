"""What a release wrote still opens, and gives what it gave. Never write these archives again."""

import io
import zipfile
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.stored.cases import JOBS, MODULES, call, describe_trees, run_job
from tgx import models

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")
ARCHIVE_FOLDER = Path(__file__).parent
ARCHIVE = zipfile.Path(ARCHIVE_FOLDER / "version1.zip")


def stored(name, weights_only=False):
    return torch.load(io.BytesIO((ARCHIVE / f"{name}.pt").read_bytes()), weights_only=weights_only)


def call_with_old_frames(matcher, inputs):
    """At a vertex with one neighbour the release's SHOT depended on the CPU, so those rows are stored too."""
    prepared, old = matcher.prepare(inputs.mesh), load_file(ARCHIVE_FOLDER / "shot_version1.safetensors")
    prepared["x"][old["rows"]] = old["x"]
    return matcher(prepared, torch.arange(0, 70, 9))


def assert_old_outputs(module, name):
    run = call_with_old_frames if name == "ShapeMatcher paper" else call
    inputs, outputs = stored("inputs"), stored(f"{name}/outputs")
    assert outputs
    for kind, expected in outputs.items():
        tolerance = 1e-3 if kind == "mesh" else 1e-5  # an eigensolver prepares a mesh
        torch.testing.assert_close(
            run(module.eval(), inputs[kind]), expected, atol=tolerance * float(expected.abs().max()), rtol=0
        )


@pytest.mark.parametrize("name", MODULES)
def test_a_pickled_module_gives_its_outputs_and_trains(name):
    module = stored(f"{name}/module")
    assert_old_outputs(module, name)
    assert_old_outputs(deepcopy(module), name)
    call(module.train(), stored("inputs")[MODULES[name][1]]).square().sum().backward()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in module.parameters())
    assert repr(module)


@pytest.mark.parametrize("name", MODULES)
def test_a_state_dict_gives_its_outputs_even_when_saved_again(name):
    first, second = MODULES[name][0](), MODULES[name][0]()
    first.load_state_dict(stored(f"{name}/state_dict", weights_only=True))
    assert_old_outputs(first, name)
    second.load_state_dict(first.state_dict())
    assert_old_outputs(second, name)


@pytest.mark.parametrize(
    "name", [name for name in MODULES if (ARCHIVE / name / "model.safetensors").exists()]
)
def test_a_model_file_gives_its_outputs_even_when_saved_again(name, tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_bytes((ARCHIVE / name / file.name).read_bytes())
    for model in models.load(file), stored(f"{name}/module"):
        assert_old_outputs(model, name)
        models.save(model, file)
        assert_old_outputs(models.load(file), name)


def test_pickled_trees_and_coarsenings_give_their_outputs():
    data, expected = stored("trees")
    torch.testing.assert_close(describe_trees(data), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", JOBS)
def test_a_checkpoint_ends_as_the_release_would_have_ended_it(name, tmp_path):
    file = tmp_path / "checkpoint"
    file.write_bytes((ARCHIVE / name / file.name).read_bytes())
    data, weights, probabilities = stored(f"{name}/job")
    tolerance = (
        2e-2 if name == "shapes" else 1e-4
    )  # its copies are in half precision, and SOAP magnifies that
    for _ in "resumed", "finished, and written in today's format":
        result = run_job(name, data, checkpoint=file)
        found = {key: value for key, value in result.model.state_dict().items() if key in weights}
        torch.testing.assert_close(found, weights, atol=tolerance, rtol=tolerance, check_dtype=False)
        if probabilities is not None:
            torch.testing.assert_close(result.probabilities, probabilities, atol=tolerance, rtol=0)
