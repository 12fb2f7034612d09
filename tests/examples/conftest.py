import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """Run a tutorial with other values for its constants, check its pictures, and give its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, **constants):
        source = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
        for constant, value in constants.items():
            source, count = re.subn(rf"^{constant} = .*", f"{constant} = {value}", source, flags=re.MULTILINE)
            assert count == 1, constant
        exec(compile(source, f"examples/{name}.py", "exec"), variables := {})
        pictures = re.findall(r"^# !\[.*\]\((.*)\)$", source, re.MULTILINE)
        assert pictures
        assert all(Path("tgx-demo", picture).read_bytes().startswith(b"\x89PNG") for picture in pictures)
        return variables

    return run
