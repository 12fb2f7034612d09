"""How the columns of a table became a classifier's input channels.

The values of the used columns come first, in the table's order. Then comes a flag for each that had gaps.
"""

from typing import Literal, NotRequired, TypedDict


class Column(TypedDict):
    name: str
    kind: Literal["number", "category", "structure", "label", "dropped"]
    channels: int  # not counting the flag
    flagged: NotRequired[bool]
    fill: NotRequired[float]  # what stands for a missing number
    categories: NotRequired[list[str]]  # one for each channel
    reason: NotRequired[str]  # why it was dropped


def channel_count(columns: list[Column]) -> int:
    return sum(column["channels"] + column.get("flagged", False) for column in columns)


def check_columns(columns: list[Column], channels: int) -> None:
    for column in columns:
        own = {"number": int("fill" in column), "category": len(column.get("categories", []))}
        if (
            not isinstance(column["name"], str)
            or own.get(column["kind"], column["channels"]) != column["channels"]
        ):
            raise ValueError(f"the column {column['name']!r} does not describe its channels")
    if channel_count(columns) != channels:
        raise ValueError(
            f"the columns give {channel_count(columns)} channels, but the model takes {channels}"
        )


def indicators(columns: list[Column]) -> list[bool]:
    """For each channel, whether it marks a category or a gap."""
    values = [column["kind"] == "category" for column in columns for _ in range(column["channels"])]
    return values + [True] * (channel_count(columns) - len(values))


def unused(name: str, reason: str) -> Column:
    return {"name": name, "kind": "dropped", "channels": 0, "reason": reason}
