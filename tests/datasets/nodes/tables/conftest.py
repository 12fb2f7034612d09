import warnings

import pytest

from tgx.datasets import read_graph
from tgx.datasets.nodes.files import ReadingNote


@pytest.fixture
def read(tmp_path):
    """Write these tables as CSV files, and read their folder."""

    def write_and_read(base, label=None, ignore=(), columns=None, **changes):
        for name, text in (base | changes).items():
            (file := tmp_path / f"{name}.csv").unlink(missing_ok=True)
            if text is not None:
                file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_graph(tmp_path, label=label, ignore=ignore, columns=columns)

    return write_and_read


@pytest.fixture(autouse=True)
def _without_notes():
    with warnings.catch_warnings(action="ignore", category=ReadingNote):
        yield
