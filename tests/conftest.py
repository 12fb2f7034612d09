import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tgx._ops.dispatch import choose_path, force_path
from tgx._ops.engine import library

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["reference", "cpu", "triton"])
def device(request):
    """Force each kernel path in turn, and give the device that it runs on."""
    if request.param == "triton" and find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    if request.param == "cpu" and library.find_engine().library is None:
        pytest.skip("the engine is not built")
    with force_path(request.param):
        yield torch.device("cuda" if request.param == "triton" and torch.cuda.is_available() else "cpu")


@pytest.fixture
def small_graphs_have_pieces(device, monkeypatch):
    if choose_path(device) == "triton":
        monkeypatch.setattr("tgx._ops.gpu_launch.FEWEST_CUT_ENTRIES", 0)


def pytest_addoption(parser):
    parser.addoption("--engine", type=Path, help="test this build of the engine, such as a sanitized one")


def pytest_generate_tests(metafunc):
    if "each_engine" in metafunc.fixturenames:
        given = metafunc.config.getoption("engine")
        paths = [given] if given else library.usable_libraries()
        cases = {
            f"{path.name.partition('-')[0]}-{threads}": (path, threads)
            for path in paths
            for threads in (1, 3)
        }
        metafunc.parametrize("each_engine", cases.values(), ids=cases, indirect=True)


@pytest.fixture
def each_engine(request, monkeypatch, set_threads):
    """Each instruction set that this machine can run, on one thread and on three."""
    path, threads = request.param
    engine = library.load(path)
    monkeypatch.setattr(library, "find_engine", lambda: engine)
    set_threads(threads)
    with force_path("cpu"):
        yield


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def real_data(tmp_path):
    """Copy a folder of $TGX_DATA to where PyG can write beside it."""

    def copy(folder):
        if "TGX_DATA" not in os.environ:
            pytest.skip("needs real data: set TGX_DATA to the folder that holds it")
        target = tmp_path / folder
        shutil.copytree(Path(os.environ["TGX_DATA"], folder), target, copy_function=shutil.copyfile)
        for path in [target, *target.rglob("*")]:
            path.chmod(0o755)
        return target

    return copy


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as ``gpu`` what runs on CUDA where there is one, which is what ``make gpu-check`` selects."""
    for item in items:
        reasons = " ".join(mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif"))
        if "triton" in item.name or "cuda" in item.name.lower() or "GPU" in reasons or "CUDA" in reasons:
            item.add_marker("gpu")
