import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TOPICS_WITHOUT_DOWNLOADS = (
    "spectral",
    "patches",
    "pooling",
    "multiscale",
    "operators",
    "problems",
    "model-files",
    "meshes",
    "geodesics",
    "descriptors",
    "matching",
    "filters",
    "eigenbasis",
)
PAGES_WITHOUT_DOWNLOADS = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS_WITHOUT_DOWNLOADS)]


@pytest.mark.parametrize("page", PAGES_WITHOUT_DOWNLOADS)
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
