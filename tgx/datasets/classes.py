"""Class numbers for labels that are given as text."""

import numpy as np

from tgx.datasets.table import MISSING_WORDS, is_number

_UNLABELLED = ("", "-1")


def number_classes(labels: dict[str, str]) -> tuple[np.ndarray, list[str]]:
    """Give each distinct label its class number (-1 for none), and the classes' names in order.

    ``labels`` maps each label to the place where it first occurs, for messages.
    """
    names = sorted(label for label in labels if label not in _UNLABELLED)
    if names == ["1"] and "-1" in labels:
        raise ValueError(f"{labels['-1']}: -1 marks an unlabelled node; for two classes write 0 and 1")
    words = [name for name in names if not is_number(name)]
    if not words:
        names.sort(key=float)
    elif len(words) < len(names) and all(word.lower() in MISSING_WORDS for word in words):
        raise ValueError(
            f"{labels[words[0]]}: {words[0]!r} among numbered classes may be a class or a missing label; "
            "write -1 for an unlabelled node, or give the class a number"
        )
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(label, -1) for label in labels], dtype=np.int64), names
