"""What was read, so that a misreading shows before any training."""

from typing import Any

import numpy as np
from torch_geometric.data import Data

from tgx.cli.command import Report
from tgx.datasets.nodes.splits import MASKS
from tgx.datasets.nodes.words import some
from tgx.tasks.nodes import inputs
from tgx.tasks.nodes.table_columns import columns_of

MOST_LISTED = 20


def summarize(data: Data) -> Report:
    columns, y = columns_of(data) or [], inputs.labels_of(data)
    names = inputs.class_names_of(data)
    values: dict[str, Any] = {
        "nodes": len(y),
        "edges": data.edge_index.size(1),
        "weighted": data.edge_weight is not None,
        **_count_repeats(data.edge_index.numpy(), len(y)),
        "channels": data.x.size(1),
        "used": {each["name"]: each["kind"] for each in columns if each["channels"]},
        "dropped": {each["name"]: each["reason"] for each in columns if "reason" in each},
        "label": next((each["name"] for each in columns if each["kind"] == "label"), None),
        "classes": dict(zip(names, y[y >= 0].bincount(minlength=len(names)).tolist(), strict=True)),
        "unlabelled": int((y < 0).sum()),
        "split": {key[:-5]: int(data[key].reshape(len(y), -1)[:, 0].sum()) for key in MASKS if key in data},
        "notes": data.how_read["notes"] if "how_read" in data else [],
    }
    return Report(_lines(values), values)


def _count_repeats(edges: np.ndarray, num_nodes: int) -> dict[str, int]:
    source, target = edges
    keys = np.sort(
        (np.minimum(source, target) * num_nodes + np.maximum(source, target)) * 2 + (source > target)
    )
    repeats, same_pair = int((keys[1:] == keys[:-1]).sum()), int((keys[1:] >> 1 == keys[:-1] >> 1).sum())
    return {"repeated_edges": repeats, "pairs_both_ways": same_pair - repeats}


def _lines(read: dict[str, Any]) -> list[str]:
    weighted = read["weighted"]
    lines = [f"Read {read['nodes']} nodes and {read['edges']}{' weighted' * weighted} edges"]
    if count := read["repeated_edges"]:
        lines.append(
            f"Repeated edges: {count} ({'their weights are added' if weighted else 'each counts once'})"
        )
    if (count := read["pairs_both_ways"]) and weighted:
        lines.append(f"Pairs listed both ways: {count} (the larger weight counts, unless --directed)")
    lines.append(f"Input channels: {read['channels']}")
    for kind, what in {"number": "Numbers", "category": "Categories"}.items():
        if used := [name for name, own in read["used"].items() if own == kind]:
            lines.append(f"{what} used: {some(used, MOST_LISTED)}")
    if "structure" in read["used"].values():
        lines.append("Structural features are used, as there are no others")
    for reason in dict.fromkeys(read["dropped"].values()):
        dropped = [name for name, own in read["dropped"].items() if own == reason]
        lines.append(f"Dropped {some(dropped, MOST_LISTED)}: {reason}")
    largest = sorted(read["classes"], key=lambda name: -read["classes"][name])
    classes = [f"{name[:40]!r} {read['classes'][name]}" for name in largest[:MOST_LISTED]]
    classes += [f"{len(largest) - MOST_LISTED} more"] * (len(largest) > MOST_LISTED)
    source = f" in {read['label']!r}" if read["label"] else ""
    lines.append(f"Classes{source}: {', '.join(classes) or 'none'}; {read['unlabelled']} nodes unlabelled")
    if read["split"]:
        lines.append("Own split: " + ", ".join(f"{count} {part}" for part, count in read["split"].items()))
    return [lines[0], *(f"  {line}" for line in lines[1:] + read["notes"])]
