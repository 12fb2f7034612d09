"""A user's own tables, from training to ``--load``."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from torch_geometric.data import Data

from tgx.datasets import read_graph
from tgx.datasets.nodes.generated import block_graph
from tgx.models import BernNet, load, save
from tgx.tasks import classify, predict

pytestmark = pytest.mark.filterwarnings("ignore::tgx.datasets.nodes.files.ReadingNote")
TRAIN = "classify --graph g --epochs 30 --K 2 --save m --predictions trained.csv"


@pytest.fixture
def nodes(run):
    """The table in the folder ``g``."""
    graph, random = block_graph(100, 0.95), np.random.default_rng(0)
    Path("g").mkdir()
    source, target = ([f"{node:03}" for node in ends] for ends in graph.edge_index.tolist())
    pl.DataFrame({"source": source, "target": target}).write_csv("g/edges.csv")
    y = graph.y.numpy()
    table = pl.DataFrame(
        {
            "id": [f"{node:03}" for node in range(100)],
            "up": [None if node % 10 == 0 else value for node, value in enumerate(y + random.random(100))],
            "down": random.random(100) - y,
            "city": random.choice(["Oslo", "Rome", "7"], 100),
            "note": [f"private {node}" for node in range(100)],
            "junk": [*map(str, range(99)), "oops"],
            "topic": np.array(["Systems", "Theory"])[y],
        }
    )
    table.write_csv("g/nodes.csv")
    return table


@pytest.fixture
def trained(run, nodes):
    status, out, err = run(f"{TRAIN} --label topic --ignore junk --json")
    assert status == 0, err
    return json.loads(out), err


def applied(run, table):
    table.write_csv("g/nodes.csv")
    status, out, err = run("classify --graph g --load m --predictions applied.csv --json")
    return (json.loads(out) if status == 0 else None), err


def predictions(name):
    return sorted(Path(name).read_text().splitlines())


def test_the_summary(trained):
    read, err = trained[0]["read"], trained[1]
    assert read["used"] == {"up": "number", "down": "number", "city": "category"}
    assert (list(read["dropped"]), read["label"], read["channels"]) == (["note", "junk"], "topic", 6)
    assert (read["nodes"], read["classes"]) == (100, {"Systems": 50, "Theory": 50})
    for said in "Read 100 nodes", "'Theory' 50", "Dropped 'note'", "imputed 10 empty cells in 'up'":
        assert said in err
    assert b"private" not in Path("m").read_bytes()
    assert predictions("trained.csv")[7].startswith("007,")


def test_the_summary_counts_repeated_edges_and_shows_a_class_named_na(run, nodes):
    Path("g/edges.csv").write_text("000,001,5\n001,000,3\n002,003,5\n002,003,3\n")
    nodes.select("id", "down", label=pl.col("topic").replace("Theory", "NA")).write_csv("g/nodes.csv")
    _, out, err = run(f"{TRAIN} --json")
    assert [json.loads(out)["read"][key] for key in ("repeated_edges", "pairs_both_ways")] == [1, 1]
    assert all(said in err for said in ("Repeated edges: 1", "both ways: 1", "'NA' 50", "'NA' is a class"))
    data = read_graph("g")
    assert load("m").preprocessing.edges(data.edge_index, data.edge_weight, 100)[1].tolist() == [5, 5, 8, 8]


def test_columns_are_matched_by_name(run, nodes, trained):
    other = nodes.select(reversed(nodes.columns)).rename({"up": "UP"}).drop("note").with_columns(extra=1)
    report, err = applied(run, other)
    assert (report["accuracy"], report["left_out"]) == (trained[0]["accuracy"], 80)
    assert predictions("applied.csv") == predictions("trained.csv")
    assert "no use for 'extra'" in err
    assert "lacks the model's columns 'down'" in applied(run, nodes.drop("down"))[1]


def test_new_values_are_encoded_as_in_training(run, nodes, trained):
    Path("g/edges.csv").write_text("source,target\na,b\n")
    new = pl.DataFrame(
        {"id": ["a", "b", "c"], "city": ["Lima", "7", "rome"], "down": [None, 1.0, 2], "up": None}
    )
    report, err = applied(run, new)
    assert report["nodes"] == 3
    assert "unseen 'city', which counts as none: 'Lima'" in err
    up, down = nodes["up"].median(), nodes["down"].median()
    x = torch.tensor([[up, down, 0, 0, 0, 1], [up, 1, 1, 0, 0, 1], [up, 2, 0, 0, 1, 1]])
    model, data = load("m"), read_graph("g")
    torch.testing.assert_close(read_graph("g", columns=model.columns).x, x)
    with pytest.warns(UserWarning, match="Lima|imputed"):
        torch.testing.assert_close(predict(model, data).probabilities, model(x, data.edge_index).softmax(1))


def test_labels_that_the_model_does_not_know(run, nodes, trained):
    shouted = nodes.with_columns(pl.col("topic").str.to_uppercase())
    assert applied(run, shouted)[0]["accuracy"] == trained[0]["accuracy"]
    report, err = applied(run, nodes.with_columns(pl.col("topic") + "?"))
    assert report is None
    assert "no label is known" in err


@pytest.mark.parametrize("place", [1, 4])
def test_a_table_with_no_header(run, nodes, place):
    table = nodes.select("id", "up", "down", "city")
    table.clone().insert_column(place, nodes["topic"]).write_csv("g/nodes.csv", include_header=False)
    assert run(f"{TRAIN} --label {-1 if place == 4 else 2}")[0] == 0
    table.write_csv("g/nodes.csv", include_header=False)
    assert run("classify --graph g --load m --predictions applied.csv")[0] == 0
    assert predictions("applied.csv") == predictions("trained.csv")


def test_a_model_without_columns_takes_numbers_by_position(run, nodes):
    save(model := BernNet(2, 2).eval(), "m")
    assert applied(run, nodes.select("id", "down", again="down"))[0]["nodes"] == 100
    data = read_graph("g")
    written = pl.read_csv("applied.csv")["probability"].to_list()
    assert written == pytest.approx(model(data.x, data.edge_index).softmax(1).amax(1).tolist(), abs=1e-5)
    assert "takes 2 features" in applied(run, nodes.select("id", "down"))[1]
    assert "no value for a gap" in applied(run, nodes.select("id", "down", "up"))[1]


def test_structural_features_train_and_apply(run, nodes):
    Path("g/nodes.csv").unlink()
    nodes.select("id", "topic").write_csv("g/labels.csv")
    report = json.loads(run(f"{TRAIN} --json")[1])
    assert report["accuracy"] > 0.9
    assert json.loads(run("classify --graph g --load m --json")[1])["accuracy"] == report["accuracy"]
    pl.read_csv("g/edges.csv", infer_schema=False).reverse().write_parquet("e.parquet")
    assert run("classify --edges e.parquet --load m --predictions applied.csv")[0] == 0
    assert predictions("applied.csv") == predictions("trained.csv")


def test_a_data_object_without_features_or_with_edge_attr():
    graph = block_graph(60, 0.95)
    data = Data(edge_index=graph.edge_index, y=graph.y, edge_attr=torch.ones(graph.num_edges))
    with pytest.warns(UserWarning, match="edge_attr is unused"):
        result = classify(data, epochs=2)
    for each in data, graph:
        torch.testing.assert_close(predict(result.model, each).probabilities, result.probabilities)


@pytest.mark.parametrize("label", ["down", "note", "cents"])
def test_measurements_and_names_are_no_labels(run, nodes, label):
    nodes.drop("junk").with_columns(cents=(1000 * pl.col("down")).cast(int)).write_csv("g/nodes.csv")
    status, _, err = run(f"{TRAIN} --label {label}")
    assert status == 1
    assert "like a measurement" in err


def test_rare_categories_are_not_scaled_up(nodes):
    data = read_graph("g", label="topic", ignore=["junk"])
    scale = classify(data, epochs=1).model.preprocessing.std
    torch.testing.assert_close(scale, torch.cat([data.x[:, :2].std(0, correction=0), torch.ones(4)]))


def test_a_split_with_no_validation_nodes_lends_training_nodes(run, nodes):
    nodes.select("id", "down", "topic", set=np.tile(["train", "train", "train", "test"], 25)).write_csv(
        "g/nodes.csv"
    )
    assert json.loads(run(f"{TRAIN} --label topic --json")[1])["split"] == "public"
    assert json.loads(run("classify --graph g --load m --json")[1])["scored"] == 25
