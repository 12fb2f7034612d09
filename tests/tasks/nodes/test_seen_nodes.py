from copy import copy

import pytest
import torch
from torch_geometric.data import Data

from tgx.datasets import load_dataset
from tgx.datasets.nodes.generated import block_graph
from tgx.models import BernNet, load, save
from tgx.tasks import classify, predict
from tgx.tasks.nodes.seen_nodes import find_seen, record_nodes
from tgx.tasks.nodes.splitting import split_nodes

FEATURES = {
    "measured": lambda count: torch.randn(count, 4),
    "amounts": lambda count: torch.eye(10)[torch.randint(10, (count,))] * torch.randint(2, 200, (count, 1)),
    "categories": lambda count: torch.eye(6)[torch.randint(6, (count,))],
    "constant": lambda count: torch.ones(count, 1),
}


def graph(kind, count=300, seed=0):
    """``seen`` marks the nodes that get recorded."""
    data = block_graph(count, 0.5, seed, degree=8)
    return data.update(
        {"x": FEATURES[kind](count), "y": torch.randint(3, (count,)), "seen": torch.rand(count) < 0.8}
    )


def record(data):
    return record_nodes(data, data.seen.nonzero().flatten())


def reordered(data):
    return data.subgraph(torch.randperm(data.num_nodes))


def grown(data, kind, nodes, edges):
    new, count = graph(kind, nodes), data.num_nodes + nodes
    return Data(
        x=torch.cat([data.x, new.x]),
        y=torch.cat([data.y, new.y]),
        seen=torch.cat([data.seen, torch.zeros(nodes, dtype=torch.bool)]),
        edge_index=torch.cat([data.edge_index, torch.randint(count, (2, edges))], 1),
    )


def named(data):
    return copy(data).update({"node_names": [f"user{node}" for node in range(data.num_nodes)]})


@pytest.mark.parametrize("kind", FEATURES)
def test_the_nodes_are_found_after_the_graph_has_changed(kind):
    data = graph(kind)
    larger = grown(data, kind, 100, 1000)
    stored_otherwise = {
        "x": data.x.double().to_sparse(),
        "edge_index": data.edge_index[:, data.edge_index.diff(dim=0)[0] > 0],
    }
    for before, after in [
        (data, data),
        (data, reordered(data)),
        (data, larger),
        (data, copy(data).update(stored_otherwise)),
        (data, copy(data).update({"x": 1.01 * data.x})),
        (named(data), reordered(named(larger))),
        (named(data), named(data).subgraph(torch.arange(150))),
        (named(data), named(larger).update({"x": 2 * larger.x, "y": larger.y.roll(1)})),
    ]:
        assert torch.equal(find_seen(record(before), after), after.seen)


@pytest.mark.parametrize("kind", FEATURES)
@pytest.mark.parametrize("change", [lambda x: x.round(decimals=1), lambda x: x.half(), lambda x: 2 * x + 1])
def test_the_nodes_are_found_with_other_features_in_another_order(kind, change):
    data = graph(kind)
    after = reordered(data).apply(change, "x")
    one_way = after.edge_index[:, after.edge_index[0] < after.edge_index[1]]
    loops = torch.arange(300).expand(2, -1)
    for edges in after.edge_index, one_way, torch.cat([after.edge_index, loops, one_way], 1):
        assert torch.equal(find_seen(record(data), after.update({"edge_index": edges})), after.seen)


def test_distinct_features_alone_tell_the_nodes():
    data = graph("measured")
    rewired = reordered(grown(data, "measured", 300, 3000))
    shifted = data.subgraph(torch.arange(300) != 290)
    for after in rewired, shifted, rewired.subgraph(torch.arange(20)):
        found = find_seen(record(data), after)
        assert found[after.seen].all()
        assert (found & ~after.seen).sum() <= 2 * (after is shifted)


@pytest.mark.parametrize("kind", ["amounts", "categories"])
def test_nodes_that_cannot_be_told_from_recorded_ones_count_as_seen(kind):
    data = graph(kind)
    after = reordered(grown(data, kind, 20, 60))
    assert find_seen(record(data), after)[after.seen].float().mean() > 0.98


@pytest.mark.parametrize("kind", FEATURES)
@pytest.mark.parametrize("count", [40, 300, 3000])
def test_an_unrelated_graph_has_no_seen_nodes(kind, count):
    data, other = graph(kind), graph(kind, count, seed=1)
    assert not find_seen(record(data), other).any()
    assert not find_seen(record(named(data)), named(other)).any()


@pytest.mark.parametrize("kind", ["measured", "categories"])
def test_another_sample_on_the_same_edges_has_no_seen_nodes(kind):
    assert not find_seen(record(graph(kind)), graph(kind)).any()


def test_the_hashes_that_files_hold_never_change():
    data = Data(x=torch.tensor([[1.0, 0], [0.5, -2], [3, 3]]), edge_index=torch.tensor([[0, 1], [1, 2]]))
    found = record_nodes(data.update({"y": torch.tensor([0, 1, 0])}), torch.arange(2))
    assert (found % 1000).tolist() == [[764, 534, 923, 350, 208, 367], [710, 885, 868, 939, 844, 248]]


@pytest.mark.parametrize("precompute", [False, True])
def test_a_saved_model_scores_just_the_test_nodes_of_its_own_run(precompute, tmp_path):
    data = block_graph(200, 0.5, num_features=100)
    result = classify(data, runs=3, epochs=15, seed=1, precompute=precompute, save=tmp_path / "model")
    splits = [split_nodes(data, data.y, "random", run, 1) for run in range(3)]
    unseen = (~find_seen(load(tmp_path / "model").seen_nodes, data)).nonzero().flatten()
    (run,) = (run for run, (_, _, test) in enumerate(splits) if torch.equal(test, unseen))
    for each in data, reordered(data), reordered(data).apply(lambda x: x.round(decimals=4), "x"):
        prediction = predict(tmp_path / "model", each)
        assert (prediction.labelled, prediction.scored, prediction.left_out) == (200, 40, 160)
        assert prediction.accuracy == result.accuracies[run]
    assert predict(tmp_path / "model", data.subgraph(splits[run][0])).accuracy is None
    assert predict(tmp_path / "model", block_graph(200, 0.5, 1, num_features=100)).scored == 200


def test_the_record_goes_with_the_weights(tmp_path):
    data = block_graph(50, 0.8)
    trained, fresh = classify(data, epochs=1, normalize="none").model, BernNet(16, 2)
    fresh.load_state_dict(trained.state_dict())
    assert predict(fresh, data).left_out == 40
    trained.load_state_dict(BernNet(16, 2).state_dict())
    save(trained, tmp_path / "model")
    with pytest.warns(UserWarning, match="no record of its training"):
        prediction = predict(tmp_path / "model", data)
    assert (prediction.scored, prediction.left_out) == (50, None)


@pytest.mark.parametrize(("name", "folder"), [("CiteSeer", "planetoid"), ("Actor", "actor")])
def test_real_graphs_with_repeated_rows(real_data, name, folder):
    data = load_dataset(name, real_data(folder))
    data.seen = torch.rand(data.num_nodes) < 0.8
    known = record(data)
    assert torch.equal(find_seen(known, data), data.seen)
    found = find_seen(known, after := reordered(data))
    assert found[after.seen].all()
    assert found[~after.seen].float().mean() < 0.02
    assert find_seen(known, after.update({"x": 0.3 * after.x}))[after.seen].all()
