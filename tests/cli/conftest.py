import pytest

from tgx.cli import main


@pytest.fixture
def run(capsys):
    """Run a command line, and give its exit status, stdout and stderr."""

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
