"""Class numbers for labels that are given as text."""

from collections.abc import Callable

import numpy as np

from tgx.datasets.nodes.words import ABSENT, GAPS, folded, is_number, some, value_of

MOST_FRACTIONS = 30  # as ratings in half stars may be
_UNLABELLED = ABSENT | {"-1", "?", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}


def number_classes(
    labels: list[str], counts: np.ndarray, place: Callable[[str], str], note: Callable[[str], None]
) -> tuple[np.ndarray, list[str]]:
    """Give each distinct label its class number (-1 for none), and the classes' names in order.

    ``counts`` tells how many nodes have each label, and ``place`` where a label first occurs.
    """
    sizes = {
        label: int(count) for label, count in zip(labels, counts, strict=True) if label not in _UNLABELLED
    }
    words = [label for label in sizes if not is_number(label)]
    if len(words) < len(sizes) and all(word.lower() in GAPS for word in words):
        if unsure := [word for word in words if word.lower() not in ("na", "n/a", "null")]:
            raise ValueError(
                f"{place(unsure[0])}: {unsure[0]!r} among numbered classes may be a class or a missing "
                "label; write -1 for an unlabelled node, or give the class a number"
            )
        sizes, words = {label: size for label, size in sizes.items() if is_number(label)}, []
    if list(sizes) == ["1"] and "-1" in labels:
        raise ValueError(f"{place('-1')}: -1 marks an unlabelled node; for two classes write 0 and 1")
    _refuse_measurements(sizes, place)
    if absent := [label for label in labels if label not in sizes and label not in ("", "-1")]:
        note(f"nodes with the label {some(absent)} count as unlabelled")
    if kept := [word for word in words if word.lower() in GAPS]:
        note(f"the label {some(kept)} is a class; leave the cell empty for an unlabelled node")

    spellings: dict[str, list[str]] = {}
    for label in sorted(sizes, key=lambda label: -sizes[label]):
        spellings.setdefault(folded(label), []).append(label)
    for each in (each for each in spellings.values() if len(each) > 1):
        note(f"the labels {some(each)} are one class, {each[0]!r}")
    names = sorted(each[0] for each in spellings.values())
    if not words:
        names.sort(key=value_of)
    numbers = {label: number for number, name in enumerate(names) for label in spellings[folded(name)]}
    return np.array([numbers.get(label, -1) for label in labels], dtype=np.int64), names


def _refuse_measurements(sizes: dict[str, int], place: Callable[[str], str]) -> None:
    values = [label for label in sizes if is_number(label)]
    fractions = [label for label in values if value_of(label) % 1]
    rarely_repeat = len(values) > max(2, 0.75 * sum(sizes.values()))
    if fractions and 2 * len(values) > len(sizes) and (len(values) > MOST_FRACTIONS or rarely_repeat):
        raise ValueError(
            f"{place(fractions[0])}: the labels look like a measurement and not like classes, with "
            f"{len(values)} different values such as {some(fractions[:3])}; group them into a few classes"
        )
