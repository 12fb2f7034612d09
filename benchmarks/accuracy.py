"""Build the table of node classification. Run it again to resume: a finished cell is kept."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import tyro
from torch_geometric.data import Data

from tgx._storage import write_atomically
from tgx.datasets import load_dataset, read_graph
from tgx.tasks import classify
from tgx.tasks.nodes.settings import DEFAULTS, Settings, resolve


class Row(NamedTuple):
    path: str  # within the data folder
    name: str
    split: str
    directed: bool = False


ROWS = {
    "cora": Row("planetoid", "Cora", "dense"),
    "citeseer": Row("planetoid", "CiteSeer", "dense"),
    "chameleon": Row("wikipedia", "Chameleon", "dense"),
    "squirrel": Row("wikipedia", "Squirrel", "dense"),
    "actor": Row("actor", "Actor", "dense"),
    "texas": Row("webkb", "Texas", "dense"),
    "cornell-2020": Row("webkb_2020", "Cornell", "dense"),
    "cora-public": Row("planetoid", "Cora", "public"),
    "citeseer-public": Row("planetoid", "CiteSeer", "public"),
    "chameleon-filtered": Row("heterophilous/filtered/chameleon_filtered.npz", "chameleon_filtered", "fixed"),
    "squirrel-filtered": Row("heterophilous/filtered/squirrel_filtered.npz", "squirrel_filtered", "fixed"),
    "tolokers": Row("heterophilous", "Tolokers", "fixed"),
    "chameleon-directed": Row("wikipedia", "Chameleon", "fixed", directed=True),
    "squirrel-directed": Row("wikipedia", "Squirrel", "fixed", directed=True),
}
BERNNET_PAPER = {
    "cora": "88.52 ± 0.95",
    "citeseer": "80.09 ± 0.79",
    "chameleon": "68.29 ± 1.58",
    "squirrel": "51.35 ± 0.73",
    "actor": "41.79 ± 1.01",
    "texas": "93.12 ± 0.65",
    "cornell-2020": "92.13 ± 1.64",
}


def load(folder: Path, row: Row) -> Data:
    if row.path.endswith(".npz"):
        return read_graph(folder / row.path).update({"name": row.name})
    return load_dataset(row.name, folder / row.path)


def measure(data: Data, model: str, split: str, runs: int, directed: bool, file: Path) -> dict[str, Any]:
    """A cell, from its file if that was made with the same settings."""
    recipe = resolve(model, data.name, split, Settings(directed=directed)) | {"runs": runs}
    if file.exists() and (cell := json.loads(file.read_text()))["recipe"] == recipe:
        return cell
    start = time.perf_counter()
    result = classify(data, model=model, split=split, runs=runs, directed=directed)
    scores = (result.accuracy, result.ci95, result.val_accuracy)
    if result.roc_auc is not None:
        scores = (result.roc_auc, result.roc_auc_ci95, result.val_roc_auc)
    cell = dict(zip(("test", "ci95", "validation"), scores, strict=True))
    cell |= {"recipe": recipe, "seconds": time.perf_counter() - start}
    write_atomically(file, json.dumps(cell).encode())
    return cell


def table_row(key: str, cells: dict[str, dict[str, Any]]) -> str:
    chosen = max(cells, key=lambda model: cells[model]["validation"])
    texts = {model: f"{100 * cell['test']:.2f} ± {100 * cell['ci95']:.2f}" for model, cell in cells.items()}
    texts[chosen] = f"**{texts[chosen]}**"
    return f"| {key} | {' | '.join(texts.values())} | {BERNNET_PAPER.get(key, '')} |"


def main(
    folder: tyro.conf.Positional[Path] = Path("data"),
    rows: tuple[str, ...] = tuple(ROWS),
    models: tuple[str, ...] = tuple(DEFAULTS),
    runs: int = 10,
    out: Path = Path("data/accuracy"),
) -> None:
    """Print test scores in percent. In bold is the model with the best validation score.

    Args:
        folder: Holds the data sets, at the paths in ROWS. PyG downloads those that it knows.
        rows: The data sets and splits.
        models: The columns.
        runs: For each cell.
        out: The finished cells are kept here.
    """
    if unknown := sorted({*rows} - ROWS.keys()):
        raise SystemExit(f"unknown row {unknown[0]!r}: choose from {', '.join(ROWS)}")
    out.mkdir(parents=True, exist_ok=True)
    print(f"| | {' | '.join(models)} | BernNet's paper |\n{'|---' * (len(models) + 2)}|")
    for key in rows:
        data, row = load(folder, ROWS[key]), ROWS[key]
        cells = {
            model: measure(data, model, row.split, runs, row.directed, out / f"{key}-{model}.json")
            for model in models
        }
        print(table_row(key, cells), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
