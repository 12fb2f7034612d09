"""The bases against Bernstein's at equal degree, and a fixed heat filter against PyGSP's at equal error."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pygsp
import torch
from scipy.sparse.linalg import expm_multiply
from torch import Tensor
from torch_geometric.utils import to_scipy_sparse_matrix

from benchmarks.spectral import GPU_SIZES, SIZES, K
from benchmarks.timing import check_agreement, median_times, skewed_graph, with_backward
from tgx.filters import Bernstein, Chebyshev, ChebyshevNodes, Jacobi, Monomial, heat
from tgx.graph import Laplacian
from tgx.nn import PolyFilter

BASES = [Bernstein(K), Chebyshev(K), ChebyshevNodes(K), Jacobi(K, 2, -0.25), Monomial(K)]
HEAT_SIZES = [(169343, 2315598, 1), (169343, 2315598, 40)]
HEAT_TIME, HEAT_ERROR, HIGHEST_DEGREE = 5.0, 1e-5, 30
CHECKED_CHANNELS = 2  # channels are filtered apart, so a few give the error


def compare_bases(nodes: int, edges: int, channels: int, device: str, rounds: int) -> None:
    edge_index = skewed_graph(nodes, edges, device)
    laplacian = Laplacian(edge_index, num_nodes=nodes)
    x = torch.randn(nodes, channels, device=device, requires_grad=True)
    grad, jobs = torch.randn_like(x), {}
    for basis in BASES:
        for kind, count in ("shared", None), ("each", channels):
            layer = PolyFilter(basis, count, init=basis.fit(heat(1))).to(device)
            jobs[f"{basis} {kind}"] = with_backward(partial(layer, x, laplacian), [x, layer.theta], grad)
    baseline = f"{BASES[0]} shared"
    expected = jobs[baseline]()[:2]  # the coefficients' gradients depend on the basis
    for job in jobs.values():
        check_agreement(lambda job=job: job()[:2], lambda: expected)
    times = median_times(jobs, device, rounds)
    print(f"{nodes} nodes, {edge_index.size(1)} edges, {channels} channels: time over {baseline}")
    for basis in BASES:
        shared, each = (times[f"{basis} {kind}"] for kind in ("shared", "each"))
        print(
            f"  {basis!r:24}shared {shared:8.1f} ms {shared / times[baseline]:5.2f}×   "
            f"one a channel {each:8.1f} ms {each / times[baseline]:5.2f}×"
        )


def lowest_degree(
    filtered: Callable[[int], np.ndarray], exact: np.ndarray, bound: float
) -> tuple[int, float]:
    """The first degree whose relative error is within ``bound``, and that error."""
    for degree in range(1, HIGHEST_DEGREE + 1):
        error = np.linalg.norm(filtered(degree).reshape(exact.shape) - exact) / np.linalg.norm(exact)
        if error <= bound:
            return degree, error
    raise AssertionError(f"degree {HIGHEST_DEGREE} still has an error of {error:.1e}, above {bound:.1e}")


def compare_heat(nodes: int, edges: int, channels: int, device: str, rounds: int) -> None:
    # A ring joins all nodes, since PyGSP gives an isolated one λ = 0 where PyG gives it 1.
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    edge_index = torch.cat([skewed_graph(nodes, edges - 2 * nodes, "cpu"), ring, ring.flip(0)], dim=1)
    graph = pygsp.graphs.Graph(
        to_scipy_sparse_matrix(edge_index).tocsr().astype(float), lap_type="normalized"
    )
    graph.estimate_lmax()
    kernel = pygsp.filters.Heat(graph, scale=HEAT_TIME * graph.lmax)  # it divides λ by lmax
    laplacian = Laplacian(edge_index.to(device), num_nodes=nodes)
    x = torch.randn(nodes, channels, dtype=torch.float64)
    few = x[:, :CHECKED_CHANNELS].contiguous()
    exact = expm_multiply(-HEAT_TIME * graph.L, few.numpy())

    def theirs(degree: int, signal: Tensor) -> Callable[[], np.ndarray]:
        return partial(kernel.filter, signal.numpy()[..., None], method="chebyshev", order=degree)

    def ours(degree: int, signal: Tensor) -> Callable[[], Tensor]:
        layer = PolyFilter(Chebyshev(degree), init=Chebyshev(degree).fit(heat(HEAT_TIME)))
        layer.to(device, signal.dtype).requires_grad_(False).reset_parameters()
        return partial(layer, signal.to(device), laplacian)

    degree, bound = lowest_degree(lambda k: theirs(k, few)(), exact, HEAT_ERROR)
    jobs, found = {"PyGSP, float64": theirs(degree, x)}, [(degree, bound)]
    for name in "float64", "float32":
        dtype = getattr(torch, name)
        found.append(lowest_degree(lambda k, t=dtype: ours(k, few.to(t))().cpu().numpy(), exact, bound))
        jobs[f"tgx, {name}"] = ours(found[-1][0], x.to(dtype))
    times = median_times(jobs, device, rounds)
    print(
        f"exp(-{HEAT_TIME:g} L) x on {nodes} nodes, {edge_index.size(1)} edges, {channels} channels, against "
        f"SciPy's expm_multiply. Graphs are prepared; PyGSP {pygsp.__version__} runs on one CPU thread"
    )
    for (name, time), (degree, error) in zip(times.items(), found, strict=True):
        ratio = times["PyGSP, float64"] / time
        print(f"  {name:16}degree {degree:2}, error {error:.1e} {time:9.1f} ms {ratio:6.1f}×")


def run(device: str, rounds: int) -> None:
    on_gpu = device.startswith("cuda")
    for compare, sizes in (compare_bases, SIZES + GPU_SIZES * on_gpu), (compare_heat, HEAT_SIZES):
        for nodes, edges, channels in sizes:
            # Differences of a few percent need many rounds, which only a small graph can afford.
            factor = 30 if edges < 50_000 else 3 if edges < 500_000 or on_gpu else 1
            compare(nodes, edges, channels, device, factor * rounds)
