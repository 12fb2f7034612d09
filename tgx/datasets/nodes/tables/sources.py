"""A table from a text file, a Parquet file or a data frame. Arrow is given bytes, and never a path."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from tgx._checks import check_limit
from tgx.datasets.nodes.tables.cells import TEXT
from tgx.datasets.nodes.tables.delimited import read_text
from tgx.datasets.nodes.tables.table import Table


def open_table(source: Any, role: str) -> Table:
    """``role`` is edges, features or labels."""
    name = str(source) if isinstance(source, Path) else f"the {role} frame"

    def check_size(count: int, width: int) -> None:
        check_limit(name, count, "edges" if role == "edges" else "nodes")
        check_limit(name, width, "columns")
        check_limit(name, count * width, "values in one array")

    try:
        if not isinstance(source, Path):
            table = _from_arrow(name, pa.table(source.to_frame() if hasattr(source, "to_frame") else source))
        elif source.suffix.lower() in (".parquet", ".pq"):
            parquet = ParquetFile(pa.BufferReader(source.read_bytes()))
            check_size(parquet.metadata.num_rows, parquet.metadata.num_columns)
            table = _from_arrow(name, parquet.read(use_threads=False))
        else:
            check_limit(name, source.stat().st_size, "bytes")
            table = read_text(source, role == "edges")
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "filename", None) or isinstance(error, MemoryError):
            raise
        raise ValueError(f"{name} cannot be read as a table ({str(error)[:300]})") from None
    check_size(len(table), table.width)
    return table


def _from_arrow(name: str, frame: pa.Table) -> Table:
    """A pandas index comes first, as it does in a CSV file."""
    levels = (frame.schema.pandas_metadata or {}).get("index_columns", [])
    columns = sorted(
        zip(frame.column_names, frame.columns, strict=True), key=lambda each: each[0] not in levels
    )
    for level in (each for each in levels if isinstance(each, dict)):  # a range is stored as its bounds
        rows = range(level["start"], level["stop"], level["step"])
        if len(rows) == len(frame) and (level["name"] or rows != range(len(frame))):
            columns.insert(0, (level["name"] or "", pa.chunked_array([rows], pa.int64())))
    plain = [
        each
        for key, column in columns
        for each in _plain(re.sub(r"__index_level_\d+__", "", str(key)), column)
    ]
    if not plain:
        raise ValueError(f"{name} is empty; it has no columns")
    return Table(
        name, [each for _, each in plain], np.arange(1, len(frame) + 1), [key.strip() for key, _ in plain]
    )


def _plain(name: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Columns of numbers or of text. Vectors of one length give a column for each entry."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        yield name, column.cast(pa.dictionary(pa.int64(), TEXT)).cast(TEXT)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or kind in (pa.float32(), pa.float64()):
        yield name, column
    elif not pa.types.is_nested(kind):
        yield name, column.cast(pa.float32() if kind == pa.float16() else TEXT)
    elif hasattr(kind, "value_type") and len(sizes := pc.list_value_length(column).unique().drop_null()) == 1:
        check_limit(name, sizes[0].as_py(), "columns")
        for i in range(sizes[0].as_py()):
            yield from _plain(f"{name}[{i}]", pc.list_element(column, i))
    else:
        yield name, pa.chunked_array([[str(cell or "") for cell in column.to_pylist()]], TEXT)
