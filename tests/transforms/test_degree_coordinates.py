import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

from tests.oracles import P3, random_graph
from tgx.transforms import DegreeCoordinates


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    "form", [Data.clone, lambda data: data.apply(EdgeIndex), lambda data: data.apply(torch.Tensor.int)]
)
def test_equals_counting(directed, form):
    edge_index, _ = random_graph(20, 25, directed)
    sources, targets = edge_index.tolist()
    expected = [
        [max(targets.count(node), 1) ** -0.5 for node in pair] for pair in zip(targets, sources, strict=True)
    ]
    data = DegreeCoordinates()(form(Data(edge_index=edge_index, num_nodes=20)))
    torch.testing.assert_close(data.edge_attr, torch.tensor(expected))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.float64])
def test_appends_or_replaces(dtype):
    data = Data(edge_index=P3, edge_attr=torch.arange(4).to(dtype), num_nodes=3)
    r = 2**-0.5
    expected = [[0, r, 1], [1, 1, r], [2, 1, r], [3, r, 1]]
    wanted = torch.tensor(expected, dtype=dtype if dtype.is_floating_point else None)
    torch.testing.assert_close(DegreeCoordinates()(data).edge_attr, wanted)
    torch.testing.assert_close(DegreeCoordinates(cat=False)(data).edge_attr, torch.tensor(expected)[:, 1:])
    assert data.edge_attr.shape == (4,)


def test_a_batch_equals_its_graphs():
    graphs = [Data(edge_index=edges, num_nodes=4) for edges in (P3, P3[:, :0], P3[:, :1])]
    apart = torch.cat([DegreeCoordinates()(graph).edge_attr for graph in graphs])
    assert torch.equal(DegreeCoordinates()(Batch.from_data_list(graphs)).edge_attr, apart)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs an edge_index"),
        ({"adj_t": torch.eye(3).to_sparse()}, "ToSparseTensor"),
        ({"edge_index": P3 + 1}, "index 3.* 3 nodes"),
        ({"edge_index": P3.float()}, "integers"),
        ({"edge_index": P3, "edge_attr": torch.ones(5, 2)}, r"4 edges.*\[5, 2\]"),
    ],
)
def test_bad_graphs_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        DegreeCoordinates()(Data(num_nodes=3, **fields))
