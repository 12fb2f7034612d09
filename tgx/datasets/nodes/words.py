"""What a single cell says: nothing, a number, a name, or one of the titles that have a meaning."""

import re
import unicodedata
from functools import lru_cache

# No class or category has such a name.
ABSENT = {"", "#N/A", "NaN", "nan", "NAN", "\\N", "NULL", "<NA>"}
# These, in lower case, may be names. Among numbers they are gaps.
GAPS = {"na", "n/a", "null", "none", "?", "-", "--", ".", *map(str.lower, ABSENT)}

NODE = {"id", "node", "nodeid", "nodename", "name", "vertex", "vertexid"}
SOURCE = {"source", "src", "from", "u", "node1", "id1", "sourceid", "fromnodeid", "startid"}
TARGET = {"target", "dst", "to", "v", "node2", "id2", "targetid", "tonodeid", "endid", "dest", "destination"}
WEIGHT = {"weight", "weights", "edgeweight", "w"}
LABEL = {"label", "labels", "class", "y", "target", "category"}
# A single letter may well be a node or a class.
KNOWN = {each for each in NODE | SOURCE | TARGET | WEIGHT | LABEL if len(each) > 1} | {"v1", "v2", "split"}

_NOT_WORDS = GAPS | {"true", "false", "inf", "-inf"}
_NUMBER = re.compile(r"[+−-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?")
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d(\.\d+)?[eE]\+[01]\d")  # as NumPy and R write them


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def value_of(number: str) -> float:
    """Of several points and commas, the last is the decimal mark."""
    return float(re.sub(r"[.,](?=.*[.,])", "", number).replace(",", ".").replace("−", "-"))


@lru_cache(4096)
def is_word(cell: str) -> bool:
    """Whether a cell cannot be an attempt at a number, and so may be a title or a name."""
    digits = re.sub(r"(?<=\d)[\s'](?=\d{3})", "", cell.strip("$€£¥%()- "))
    return not is_number(digits) and cell.lower() not in _NOT_WORDS


def counts_up(cells: list[str], start: int = 0) -> bool:
    return all(cell == str(i) for i, cell in enumerate(cells, start))


def title(cell: str) -> str:
    """In lower case and without punctuation, as the sets above have it."""
    return re.sub(r"[\W_]", "", cell.lower())


def plain_name(cell: str) -> str:
    """Give one form to names that look the same, and to ``1``, ``1.0`` and ``1e+00``."""
    if _WHOLE_FLOAT.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell))) if "+" in cell else cell.partition(".")[0]
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def folded(name: str) -> str:
    """The form in which classes, categories and columns are compared."""
    return unicodedata.normalize("NFKC", plain_name(name)).casefold()


def some(names: list[str], most: int = 5) -> str:
    """A short list for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:40]) for name in names[:most]) + rest
