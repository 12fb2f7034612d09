import shutil
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch_geometric.data import Batch, Data

from tests.oracles import assert_near, cycle, dense_laplacian, dense_terms, random_graph
from tgx.filters import Bernstein, ChebyshevNodes, Jacobi, Monomial
from tgx.nn import BernConv, ChebConv, FavardFilter, PolyFilter
from tgx.transforms import ChebyshevTerms

LAYERS = {
    "Bernstein": lambda: PolyFilter(Bernstein(5), constraint="relu"),
    "ChebyshevNodes": lambda: PolyFilter(ChebyshevNodes(5)),
    "Jacobi": lambda: PolyFilter(Jacobi(3, 1, 2), 3),
    "Monomial": lambda: PolyFilter(Monomial(0)),
    "Favard": lambda: FavardFilter(4, 3),
    "BernConv": lambda: BernConv(-1, 2, K=5),
    "ChebConv": lambda: ChebConv(-1, 2, K=4),
}


def graph(nodes=12):
    edge_index, weight = random_graph(nodes, 30)
    return Data(x=torch.randn(nodes, 3, dtype=torch.float64), edge_index=edge_index, edge_weight=weight)


@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("in_file", [False, True])
def test_terms_equal_the_dense_formula(self_loops, in_file, tmp_path):
    data, path = graph(), tmp_path / "terms.npy" if in_file else None
    terms = ChebyshevTerms(5, path=path, self_loops=self_loops)(data).terms
    matrix = dense_laplacian(data.edge_index, data.edge_weight, 12, self_loops=self_loops) - torch.eye(12)
    assert_near(terms, (dense_terms(matrix, 6) @ data.x).transpose(0, 1), 1e-12)
    assert list(tmp_path.iterdir()) == [path] * in_file
    assert not in_file or np.array_equal(np.load(path), terms)


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_a_mini_batch_gives_the_whole_graphs_outputs_and_gradients(make):
    data, layer, rows = ChebyshevTerms(5)(graph()), make().double(), torch.tensor([7, 0, 11])
    layer.from_terms(data.terms)  # sizes a lazy layer
    for parameter in layer.parameters():
        torch.nn.init.uniform_(parameter, 0.5, 1.5)
    results = layer.from_terms(data.terms[rows]), layer(data.x, data.edge_index, data.edge_weight)[rows]
    assert_near(*results, 1e-12)
    for got, expected in zip(
        *(torch.autograd.grad(y.square().sum(), layer.parameters()) for y in results), strict=True
    ):
        assert_near(got, expected, 1e-12)


def test_a_graphs_terms_do_not_depend_on_its_batch_mates():
    graphs, transform = [graph(8), graph(12)], ChebyshevTerms(3, normalization=None)
    together = transform(Batch.from_data_list(graphs)).terms
    assert_near(together, Batch.from_data_list(list(map(transform, graphs))).terms, 1e-12)


@pytest.mark.parametrize("layer", [BernConv(3, 2, K=5), ChebConv(3, 2, K=6)])
def test_too_few_terms_are_refused(layer):
    with pytest.raises(ValueError, match=r"ChebyshevTerms\(5\).*\[12, 3, 3\]"):
        layer.from_terms(ChebyshevTerms(2)(graph()).terms)


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "terms.npy").write_text("old")
    with pytest.warns(UserWarning, match="directed"), pytest.raises(ValueError, match="unstable"):
        ChebyshevTerms(64, path=path)(Data(x=torch.ones(12, 1), edge_index=cycle(12)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="need 864 bytes, but 100 are free"):
        ChebyshevTerms(2, path=path)(graph())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_terms_that_are_too_large_for_float32_are_refused():
    with pytest.warns(UserWarning, match="directed"), pytest.raises(ValueError, match="unstable"):
        ChebyshevTerms(32)(Data(x=torch.randn(40, 1), edge_index=cycle(40)))


def test_a_reversed_flow_is_refused():
    with pytest.raises(ValueError, match="flow is 'target_to_source'"):
        BernConv(3, 2, K=2, flow="target_to_source").from_terms(ChebyshevTerms(2)(graph()).terms)


@pytest.mark.parametrize("normalization", ["rw", None])
def test_chebconv_refuses_terms_of_another_normalisation(normalization, tmp_path):
    edge_index, weight = random_graph(12, 30)
    data = Data(x=torch.randn(12, 3), edge_index=edge_index, edge_weight=weight)
    conv = ChebConv(3, 2, 3, normalization)
    for other in {"sym", "rw", None} - {normalization}:
        with pytest.raises(ValueError, match=f"the terms have {other!r}"):
            conv.from_terms(ChebyshevTerms(2, normalization=other)(data).terms[:5])
    terms = ChebyshevTerms(2, normalization=normalization, path=tmp_path / "terms.npy")(data).terms
    torch.save(terms.clone(), tmp_path / "terms.pt")
    batches = torch.utils.data.DataLoader(torch.load(tmp_path / "terms.pt"), batch_size=5)
    expected = conv(data.x, edge_index, weight)
    assert_near(torch.cat([conv.from_terms(batch) for batch in batches]), expected, 1e-5)
    from_file = torch.from_numpy(np.load(tmp_path / "terms.npy"))
    assert_near(conv.from_terms(from_file, normalization), expected, 1e-5)


@pytest.mark.filterwarnings("ignore:the graph is directed")
@pytest.mark.parametrize("normalization", ["sym", "rw"])
def test_terms_that_know_their_laplacian_are_copied_compiled_and_printed(normalization):
    data = Data(x=torch.randn(4, 3), edge_index=torch.tensor([[0, 1, 2], [3, 3, 3]]))
    terms = ChebyshevTerms(2, normalization=normalization)(data).terms
    copied, conv = deepcopy(terms), BernConv(3, 2, K=2)
    assert (type(copied), copied.data_ptr() == terms.data_ptr()) == (type(terms), False)
    out = torch.compile(conv.from_terms, backend="aot_eager")(copied)
    assert_near(out, conv.from_terms(terms), 1e-6)
    assert f"{terms.sum():.2f}" == f"{terms.sum().item():.2f}"


def test_the_file_is_private_and_not_mapped_when_it_is_renamed(tmp_path, monkeypatch):
    """Windows refuses to rename a mapped file."""
    rename, mapped = Path.replace, []

    def look_and_rename(draft, target):
        mapped.append(any(draft.name in region.path for region in psutil.Process().memory_maps()))
        return rename(draft, target)

    monkeypatch.setattr(Path, "replace", look_and_rename)
    data = Data(x=torch.randn(12, 3), edge_index=random_graph(12, 30)[0])
    assert_near(ChebyshevTerms(2, path=tmp_path / "terms.npy")(data).terms, ChebyshevTerms(2)(data).terms, 0)
    assert (mapped, (tmp_path / "terms.npy").stat().st_mode & 0o077) == ([False], 0)
