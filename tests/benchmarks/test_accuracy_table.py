import pytest

from benchmarks import accuracy
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.nodes import settings


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setitem(settings.DEFAULTS, "gpr", settings.DEFAULTS["gpr"] | {"epochs": 3})
    return block_graph(60, 0.9, 0).update({"name": "blocks"})


def test_a_cell_is_measured_again_only_with_other_settings(data, tmp_path):
    first = accuracy.measure(data, "gpr", "dense", 2, False, tmp_path / "cell")
    assert accuracy.measure(data, "gpr", "dense", 2, False, tmp_path / "cell") == first
    assert accuracy.measure(data, "gpr", "dense", 1, False, tmp_path / "cell")["ci95"] == 0


def test_validation_chooses_the_model():
    cells = {
        "a": {"test": 0.9, "ci95": 0.01, "validation": 0.5},
        "b": {"test": 0.8, "ci95": 0, "validation": 0.6},
    }
    assert accuracy.table_row("x", cells) == "| x | 90.00 ± 1.00 | **80.00 ± 0.00** |  |"
