import pytest

from tgx.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line, and give its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)  # a training command with no --out writes here

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
