import math
import runpy

import pytest
import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import add_self_loops, remove_self_loops, to_dense_adj

from examples import patch_operators as cases
from tests.oracles import P3, assert_same_with_gradients, leaf, random_graph
from tgx.nn import PatchConv

NODES = 12
each_order = pytest.mark.parametrize("widths", [(3, 5), (5, 2)], ids=["gather first", "mix first"])


def check(layer, device, edge_index, u, formula, nodes=NODES):
    """``formula`` maps float64 x and g to the output without its bias."""
    x = torch.randn(nodes, layer.in_channels)
    exact, ours = (leaf(x, torch.float64), leaf(layer.g, torch.float64)), leaf(x, device=device)
    y = layer.to(device)(ours, edge_index.to(device), u.to(device))
    assert_same_with_gradients(y, (ours, layer.g), formula(*exact), exact)


def dense_formula(edge_index, weights):
    patches = to_dense_adj(edge_index, edge_attr=weights.double(), max_num_nodes=NODES)[0]
    return lambda x, g: torch.einsum("yxk,yi,iko->xo", patches, x, g)


def polar_graph():
    edge_index = random_graph(NODES, 40, directed=True)[0]
    return edge_index, torch.rand(edge_index.size(1), 2) * torch.tensor([1, math.tau])


@each_order
@pytest.mark.parametrize("size", [3, 5])
def test_cnn_is_conv2d(device, widths, size):
    pixels = torch.cartesian_prod(torch.arange(4), torch.arange(5))
    edge_index = (torch.cdist(pixels.float(), pixels.float(), p=math.inf) <= size // 2).nonzero().T

    def conv2d(x, g):
        kernel = g.permute(2, 0, 1).unflatten(2, (size, size))
        return torch.conv2d(x.T.view(-1, 4, 5), kernel, padding="same").flatten(1).T

    check(
        cases.cnn(*widths, size),
        device,
        edge_index,
        pixels[edge_index[0]] - pixels[edge_index[1]],
        conv2d,
        20,
    )


@each_order
def test_gcn_is_gcnconv(device, widths):
    edge_index = remove_self_loops(random_graph(NODES, 30, directed=True)[0])[0]
    looped = add_self_loops(edge_index, num_nodes=NODES)[0]

    def gcnconv(x, g):
        return torch.func.functional_call(
            GCNConv(*widths).double(), {"lin.weight": g[:, 0].T}, (x, edge_index)
        )

    check(cases.gcn(*widths), device, looped, cases.degree_pairs(looped, NODES), gcnconv)


@each_order
def test_geodesic_cnn(device, widths):
    edge_index, u = polar_graph()
    columns = []
    for radius in 0.25, 0.75:
        for ray in range(4):
            turn = torch.exp(1j * (u[:, 1].double() - ray * math.pi / 2)).angle()
            columns.append(
                torch.exp(-0.5 * ((u[:, 0] - radius) / 0.5) ** 2 - 0.5 * (turn / (math.pi / 2)) ** 2)
            )
    check(
        cases.geodesic_cnn(*widths, 2, 4),
        device,
        edge_index,
        u,
        dense_formula(edge_index, torch.stack(columns, 1)),
    )


@each_order
def test_anisotropic_cnn(device, widths):
    edge_index, u = polar_graph()
    points, columns = torch.view_as_real(torch.polar(*u.double().T)), []
    for angle in (j * math.pi / 6 for j in range(6)):
        turn = points.new_tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        form = turn @ points.new_tensor([7, 1]).diag() @ turn.T
        columns.append(torch.exp(-0.5 * ((points @ form) * points).sum(1)))
    formula = dense_formula(edge_index, torch.stack(columns, 1))
    check(cases.anisotropic_cnn(*widths, 6, 7), device, edge_index, u, formula)


@each_order
def test_diffusion_cnn(device, widths):
    edge_index = random_graph(NODES, 20)[0]
    adj_t = to_dense_adj(edge_index, max_num_nodes=NODES)[0].T.double()
    walk = adj_t / adj_t.sum(1, keepdim=True).clamp(min=1)

    def formula(x, g):
        return sum(walk.matrix_power(j) @ x @ g[:, j] for j in range(4))

    check(cases.diffusion_cnn(*widths, 4), device, *cases.walks(edge_index, NODES, 4), formula)


def test_the_example_runs(capsys):
    runpy.run_path(cases.__file__, run_name="__main__")
    assert capsys.readouterr().out.count("gives [64, 8]") == 5


@each_order
@pytest.mark.parametrize("kernels", [2, 7])
def test_learned_weight_functions_get_gradients(device, widths, kernels):
    edge_index, u = polar_graph()
    layer, x = (
        PatchConv(-1, widths[1], torch.nn.Linear(2, kernels), kernels).to(device),
        torch.randn(NODES, widths[0]),
    )
    ours = leaf(u, device=device), layer.weights.weight
    y = layer(x.to(device), edge_index.to(device), ours[0])
    exact = [leaf(tensor, torch.float64, "cpu") for tensor in ours]
    formula = dense_formula(edge_index, exact[0] @ exact[1].T + layer.weights.bias.cpu())
    assert_same_with_gradients(y, ours, formula(x.double(), layer.g.cpu().double()), exact)
    assert list(layer.state_dict()) == ["bias", "g", "weights.weight", "weights.bias"]


def test_weights_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match=r"must give \[4, 3\].*got \[4, 2\]"):
        PatchConv(1, 1, lambda u: u, 3)(torch.ones(3, 1), P3, torch.ones(4, 2))
