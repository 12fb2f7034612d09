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
from tgx.datasets.nodes.tables.delimited import read_cells
from tgx.datasets.nodes.tables.table import Table
from tgx.datasets.nodes.tables.titles import skip_titles


def open_table(source: Any, role: str) -> Table:
    """``role`` is edges, features or labels."""
    name, rows = (
        source if isinstance(source, Path) else f"the {role} frame",
        "edges" if role == "edges" else "nodes",
    )
    try:
        if not isinstance(source, Path):
            table = _from_arrow(
                str(name), pa.table(source.to_frame() if hasattr(source, "to_frame") else source)
            )
        elif source.suffix.lower() in (".parquet", ".pq"):
            with source.open("rb") as file:
                parquet = ParquetFile(file)
                _check_size(name, parquet.metadata.num_rows, parquet.metadata.num_columns, rows)
                table = _from_arrow(str(name), parquet.read(use_threads=False))
        else:
            check_limit(source, source.stat().st_size, "bytes")
            table = _from_text(source, 2 if role == "edges" else 1)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "filename", None) or isinstance(error, MemoryError):
            raise
        raise ValueError(
            f"{name} cannot be read as a table ({'; '.join(map(str, error.args))[:300]})"
        ) from None
    _check_size(name, len(table), table.width, rows)
    return table


def _check_size(name: str | Path, count: int, width: int, rows: str) -> None:
    check_limit(name, count, rows)
    check_limit(name, width, "columns")
    check_limit(name, count * width, "values in one array")


def _from_text(path: Path, min_width: int) -> Table:
    cells, lines, widths, separator = read_cells(path, min_width)
    table = Table(str(path), cells.columns, lines, separator=separator, span=range(1, lines[-1] - 1))
    kept = widths > table.width
    for column in table.columns:
        kept |= _is_filled(column)
        if kept[1:-2].all():  # the others are blank lines
            break
    if table.width == 1:  # a lone "" is how pandas writes a missing value
        kept |= pc.equal(table.columns[0], "").fill_null(False).to_numpy()
    misfits = np.flatnonzero(widths != table.width)
    starts = table.columns[0].take(misfits).fill_null("")
    kept[misfits[pc.match_substring_regex(starts, "^[#%]").to_numpy()]] = False
    rows = slice(first := int(kept.argmax()), first + int(kept.sum()))
    table.keep(rows if kept[rows].all() else kept)
    if not len(table):
        raise ValueError(f"{path} is empty; it needs at least a header")
    _drop_empty_columns(table)
    if start := skip_titles(table, widths := widths[kept]):
        widths = widths[start:]
        _drop_empty_columns(table)
    if ((widths < table.width) | (widths > cells.num_columns)).any():
        row = int((widths != widths[0]).argmax())
        counts = f"{widths[row]} columns, but line {table.lines[0]} has {widths[0]}"
        raise table.error(row, f"{counts}; every row needs the same number")
    return table


def _drop_empty_columns(table: Table) -> None:
    while table.width > 1 and not (table.head[0][table.width - 1] or _is_filled(table.columns[-1]).any()):
        table.columns.pop()
    table.keep(slice(None))


def _is_filled(column: pa.ChunkedArray) -> np.ndarray:
    has_text = pc.and_(pc.not_equal(column, ""), pc.invert(pc.utf8_is_space(column)))
    return has_text.fill_null(False).to_numpy()


def _from_arrow(name: str, frame: pa.Table) -> Table:
    """A pandas index comes first, as it does in a CSV file."""
    columns, index = list(zip(frame.column_names, frame.columns, strict=True)), []
    for level in (frame.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index += [
                (re.sub(r"__index_level_\d+__", "", key), each) for key, each in columns if key == level
            ]
            columns = [(key, each) for key, each in columns if key != level]
        elif len(rows := range(level["start"], level["stop"], level["step"])) == len(frame) and (
            level["name"] or rows != range(len(frame))
        ):
            index.append(
                (level["name"] or "", pa.chunked_array([np.arange(rows.start, rows.stop, rows.step)]))
            )
    plain = [each for key, column in index + columns for each in _plain(str(key).strip(), column)]
    if not plain:
        raise ValueError(f"{name} is empty; it has no columns")
    return Table(
        name, [column for _, column in plain], np.arange(1, len(frame) + 1), [key for key, _ in plain]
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
        yield (
            name,
            pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], TEXT),
        )
