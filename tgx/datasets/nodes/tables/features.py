"""A table's columns as input channels. No label has a part in any of it."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tgx._checks import check_limit
from tgx.datasets.nodes.feature_dtype import narrowed
from tgx.datasets.nodes.tables.table import FLOAT32_MAX, Table
from tgx.datasets.nodes.words import ABSENT, folded, some
from tgx.models._parts.columns import Column, channel_count, unused

FEW = 20  # of the different values in a column
# A column's commonest categories get a channel each: as many as fit in these values, within these bounds.
CATEGORY_VALUES, CATEGORY_BOUNDS = 2**25, (64, 1000)
_NO_CATEGORY = {*map(folded, ABSENT), "na"}


class Text(NamedTuple):
    """A column of text, as each node's position among its different values."""

    values: list[str]
    codes: np.ndarray


def read_column(table: Table, index: int, kind: str | None = None) -> np.ndarray | Text:
    """Numbers, with NaN for a gap, or else text. ``kind`` is what a model takes it for."""
    if kind != "category":
        values, is_word = table.numbers(index)
        if kind == "number" or _is_numeric(values, is_word):
            advice = f", or leave the column out with --ignore {table.column_names[index]!r}" * (not kind)
            table.check_numbers(index, np.abs(values) >= FLOAT32_MAX, "feature", advice)
            return values
    found = table.names(index)
    return Text(found.written.to_pylist(), found.codes)


def _is_numeric(values: np.ndarray, is_word: np.ndarray) -> bool:
    """Whether its words are slips, and not categories such as the last of 1, 2 and "many"."""
    if not (words := int(is_word.sum())):
        return True
    numbers = values[~is_word & ~np.isnan(values)]
    return len(numbers) >= words and (words <= max(3, len(numbers) / 9) or len(np.unique(numbers)) > FEW)


def fit(name: str, values: np.ndarray | Text) -> Column:
    if not isinstance(values, Text):
        if not len(known := values[~np.isnan(values)]):
            return unused(name, "it is empty")
        median = float(np.median(known))
        return {
            "name": name,
            "kind": "number",
            "channels": 1,
            "fill": median,
            "flagged": len(known) < len(values),
        }
    counts, spellings = Counter[str](), dict[str, str]()
    for value, count in zip(values.values, np.bincount(values.codes).tolist(), strict=True):
        if (key := folded(value)) not in _NO_CATEGORY:
            counts[key] += count
            spellings.setdefault(key, value)
    filled, has_gaps = counts.total(), counts.total() < len(values.codes)
    if len(counts) == filled > 1 or len(counts) > max(FEW, filled / 2):
        return unused(name, "nearly every node has a value of its own")
    if len(counts) + has_gaps < 2:
        return unused(name, "all nodes have the same value")
    most = int(np.clip(CATEGORY_VALUES // len(values.codes), *CATEGORY_BOUNDS))
    ranked = sorted(counts, key=lambda key: (-counts[key], key))[:most]
    kept = [spellings[key] for key in sorted(ranked) if counts[key] > 1 or len(counts) <= FEW]
    return {"name": name, "kind": "category", "channels": len(kept), "categories": kept, "flagged": has_gaps}


def encode(table: Table, columns: list[Column], values: dict[str, Any]) -> np.ndarray:
    """``values`` has what ``read_column`` gave, under the name of each used column."""
    used = [column for column in columns if column["channels"]]
    check_limit(table.source, len(table) * channel_count(used), "values in one array")
    numbers = (np.nan_to_num(values[each["name"]], nan=each["fill"]) for each in used if "fill" in each)
    is_wide = any(narrowed(each[:, None]).dtype == np.float64 for each in numbers)
    x = np.zeros((channel_count(used), len(table)), np.float64 if is_wide else np.float32)
    channel, flag, with_gaps = 0, sum(column["channels"] for column in used), []
    for column in used:
        own = values[column["name"]]
        if isinstance(own, Text):
            places, gaps = _categories(table, column, own)
            x[channel + places[places >= 0], np.flatnonzero(places >= 0)] = 1
        else:
            x[channel] = np.where(gaps := np.isnan(own), column["fill"], own)
        if column["flagged"]:
            x[flag] = gaps
        if gaps.any():
            with_gaps.append((column["name"], int(gaps.sum())))
        channel, flag = channel + column["channels"], flag + column["flagged"]
    if with_gaps:
        names, counts = zip(*with_gaps, strict=True)
        table.note(f"imputed {sum(counts)} empty cells in {some(list(names))}")
    return np.ascontiguousarray(x.T)


def _categories(table: Table, column: Column, text: Text) -> tuple[np.ndarray, np.ndarray]:
    """Each node's channel among the column's, or -1, and whether its cell is empty."""
    channels = dict.fromkeys(_NO_CATEGORY, -2) | {
        folded(each): i for i, each in enumerate(column["categories"])
    }
    places = np.array([channels.get(folded(value), -1) for value in text.values], np.int64)
    if rare := [value for value, place in zip(text.values, places, strict=True) if place == -1]:
        count = int((places[text.codes] == -1).sum())
        table.note(
            f"{count} nodes have a rare or unseen {column['name']!r}, which counts as none: {some(rare)}"
        )
    return places[text.codes], places[text.codes] == -2
