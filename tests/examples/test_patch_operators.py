import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "patch_operators.py"


def test_all_five_convolutions_run(capsys):
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.count("gives [64, 8]") == 5
