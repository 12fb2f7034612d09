import json
import shutil

import pytest

from benchmarks import accuracy, presets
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


def test_a_search_starts_from_the_preset_resumes_and_is_kept(data, tmp_path, monkeypatch):
    tried, classify = [], presets.classify
    monkeypatch.setattr(presets, "classify", lambda *args, **kw: tried.append(kw) or classify(*args, **kw))
    assert (
        presets.search(data, "gpr", "dense", 1, tmp_path / "log").items() <= settings.DEFAULTS["gpr"].items()
    )
    best = presets.search(data, "gpr", "dense", 3, tmp_path / "log")
    assert len(tried) == 3

    monkeypatch.setattr(settings, "PRESETS", file := shutil.copy(settings.PRESETS, tmp_path / "presets"))
    presets.keep("gpr", "blocks", best | {"alpha": 0.7}, file)
    assert settings.resolve("gpr", "Blocks", "dense", settings.Settings())["alpha"] == 0.7


def test_every_preset_is_valid_and_within_the_search():
    for model, rows in json.loads(settings.PRESETS.read_text()).items():
        for preset in rows.values():
            settings.resolve(model, "", "", settings.Settings(**preset))
            assert all(preset[name] in values for name, values in presets.CHOICES.items() if name in preset)
