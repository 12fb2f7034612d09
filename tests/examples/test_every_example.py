from pathlib import Path

HERE = Path(__file__).parent


def test_every_example_has_a_test():
    names = [script.name for script in (HERE.parents[1] / "examples").glob("*.py")]
    assert names
    assert [name for name in names if not (HERE / f"test_{name}").exists()] == []
