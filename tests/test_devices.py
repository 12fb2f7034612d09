"""Everything gives on another device, and under another default device, what it gives on the CPU."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Data

from tests import jobs
from tests.contracts.cases import CASES
from tests.oracles import random_graph
from tests.other_device import DEVICES, run_on
from tests.surfaces import blob
from tgx import datasets, filters, graph, mesh, models, plot, tasks, transforms
from tgx._ops.devices import CPU, float64_device
from tgx.datasets.nodes.generated import block_graph
from tgx.models._parts.registry import MODELS
from tgx.tasks.nodes.settings import DEFAULTS

# Each use is a function of the device for its inputs. It draws them on the CPU, and gives its results.
USES = {group: {} for group in ("layers", "preparation", "models", "jobs")}


def use(group):
    return lambda function: USES[group].setdefault(function.__name__, function)


def on(device, values):
    return [each.to(device) for each in values]


def held(value, device):
    """The tensors of an object, which must be on the device unless they are float64 and it has none."""
    values = value.to_dict() if isinstance(value, Data) else vars(value)
    tensors = {name: each for name, each in values.items() if isinstance(each, Tensor)}
    for each in tensors.values():
        assert each.device == (float64_device(device) if each.dtype == torch.float64 else device)
    return tensors


def with_gradients(module, *inputs):
    y = module(*inputs)
    return y, torch.autograd.grad(
        y.square().mean(), [each for each in module.parameters() if each.requires_grad]
    )


def surface():
    with CPU:
        return blob(60).update({"pos": blob(60).pos.float(), "height": blob(60).pos[:, 0].float()})


def weighted_graph():
    with CPU:
        edge_index, weight = random_graph(20, 40)
        return Data(x=torch.randn(20, 3), edge_index=edge_index, edge_weight=weight, pos=torch.rand(20, 2))


def layer(case, device):
    with CPU:
        module, inputs = case.layer(), case.inputs(case.data())
    return with_gradients(module.to(device), *on(device, inputs))


def transform(make, example, device):
    data = make()(example().to(device))
    return held(data, device), data.get("lambda_max", 0.0)


def classifier(kind, device):
    data = weighted_graph().to(device)
    with CPU:
        model = kind(3, 2).eval().to(device)
    response = model.response(torch.linspace(0, 2, 5, device=device)) if hasattr(model, "response") else ()
    return with_gradients(model, data.x, data.edge_index), response


def matcher(design, device):
    shape = surface().to(device)
    with CPU:
        model = models.ShapeMatcher(shape, design).eval().to(device)
    assert model.match(shape, force=True).is_cpu
    return model(model.prepare(shape)), model.template.pos


TRANSFORMS = {
    "ChebyshevTerms": (partial(transforms.ChebyshevTerms, 3), weighted_graph),
    "DegreeCoordinates": (transforms.DegreeCoordinates, weighted_graph),
    "GeodesicPolar": (partial(transforms.GeodesicPolar, 0.8, origin="height"), surface),
    "HeatKernelSignature": (transforms.HeatKernelSignature, surface),
    "IntrinsicLaplacian": (transforms.IntrinsicLaplacian, surface),
    "LaplacianDegree": (transforms.LaplacianDegree, weighted_graph),
    "LaplacianLambdaMax": (transforms.LaplacianLambdaMax, weighted_graph),
    "SHOT": (partial(transforms.SHOT, 0.2), surface),
    "WaveKernelSignature": (transforms.WaveKernelSignature, surface),
}
USES["layers"] |= {case.label: partial(layer, case) for case in CASES}
USES["preparation"] |= {name: partial(transform, *each) for name, each in TRANSFORMS.items()}
USES["models"] |= {name: partial(classifier, kind) for name, kind in MODELS.items()}
USES["models"] |= {design: partial(matcher, design) for design in ("diffusion", "paper", "extrinsic")}


@use("preparation")
def trees(device):
    points = graph.cluster_tree(weighted_graph().pos.to(device), 4)
    return held(points, device), held(graph.periodic_grid((8, 8), 2).to(device), device)


@use("preparation")
def coarsening(device):
    data = weighted_graph().to(device)
    return held(graph.coarsen(data.edge_index, data.edge_weight, pos=data.pos), device)


@use("preparation")
def eigenbasis(device):
    data = weighted_graph().to(device)
    basis = graph.Eigenbasis(data.edge_index, data.edge_weight, 20, k=4)
    return held(basis, device), basis.convolve(data.x, data.x)


@use("preparation")
def scores_of_matches(device):
    vertices = torch.arange(60, device=device)
    return mesh.match_scores(surface().to(device), vertices.roll(1), vertices).curve([0.1, 0.5])


@use("preparation")
def filter_design(device):
    basis = filters.Bernstein(4)
    theta = basis.fit(lambda lam: torch.exp(-lam), nonnegative=True).float().to(device)
    figure = plot.responses(
        {"heat": partial(basis.response, theta)}, graph=weighted_graph().edge_index.to(device)
    )
    return basis.response(theta, [0.0, 1.0]), figure.axes[0].lines[0].get_ydata()


@use("preparation")
def generated_data(device):
    solved = [each(2, root=None, device=float64_device(device)) for each in (datasets.nlse1d, datasets.ks1d)]
    return solved, datasets.split_masks(block_graph(60, 0.8).to(device), "dense", 0)


@use("models")
def h_matrix(device):
    matrix, v = (torch.randn(16, 16, device="cpu").to(device) for _ in range(2))
    model = models.MNN.from_matrix(matrix, graph.periodic_grid((16,), 2), 4)
    model.set_normalization(v[0, 0], 2.0, torch.tensor(0.1, dtype=torch.float64, device="cpu"), 3.0)
    return model(v)


def classify(data, device, **options):
    rates = ["dropout"] if "precompute" in options else DEFAULTS[options["model"]]
    options |= {name: 0 for name in rates if name.endswith("dropout")}  # each device draws its own masks
    result = tasks.classify(data, epochs=2, device=device, progress=False, **options)
    return result.probabilities, tasks.predict(result.model, data, device=device).probabilities


@use("jobs")
def classification(device):
    dense, sparse, wide = (block_graph(40, 0.8) for _ in range(3))
    sparse.x, wide.x = (sparse.x - 1.2).relu(), wide.x.double() + 1e9
    words = block_graph(40, 0.8).update({"x": (torch.rand(40, 500, device="cpu") < 0.05).float()})
    return [
        classify(words, device, model="deep", num_layers=1, directed=True, consistency=1.0),
        classify(dense.to(device), device, model="monet"),
        classify(sparse, device, model="bernnet", K=2),
        classify(wide, device, model="jacobi", K=2),
        classify(block_graph(40, 0.8), device, model="gpr", K=2, precompute=True),
    ]


@use("jobs")
def operator(device):
    x, pos = torch.randn(10, 16, device="cpu"), torch.rand(16, 2, device="cpu")
    results = []
    # With one batch, the order that a device draws does not matter.
    for data in on(device, (x, x.roll(1, -1).tanh())), (x.double() + 1e9, x.tanh(), pos):
        options = {"steps": 5, "rank": 2, "depth": 1, "leaf": 4, "optimizer": "adam", "progress": False}
        result = tasks.train_operator(data=data, device=device, **options)
        results += [result.relative_error, tasks.predict_operator(result.model, data[0], device=device)]
    states, options = (
        torch.stack([x, x.tanh()], 1).to(device),
        options | {"rank": None, "width": 4, "leaf": 2},
    )
    model = tasks.train_operator(data=states, trajectories=True, device=device, **options).model
    return [*results, tasks.predict_operator(model, x[:, ::2], steps=2, device=device)]


@use("jobs")
def matching(device):
    with CPU:
        shapes = [surface().update({"pos": surface().pos * torch.tensor([1, 1, z])}) for z in (1, 1.1, 1.2)]
    options = {"steps": 2, "width": 8, "depth": 1, "holdout": 1, "root": None, "augment": False, "lr": 1e-6}
    result = tasks.train_matcher(on(device, shapes), device=device, progress=False, **options)
    assert result.failure is None
    assert tasks.evaluate_matcher(result.model, shapes, device=device, progress=False).left_out == 2
    matches = tasks.predict_matches(result.model, shapes[2], force=True, device=device)
    return matches.numel(), result.model(result.model.prepare(shapes[2]))


@use("jobs")
def pairs(device):
    with CPU:
        shapes = [surface().update({"pos": surface().pos * torch.tensor([1, 1, z])}) for z in (1, 1.2)]
    options = {"steps": 2, "width": 8, "depth": 1, "root": None, "lr": 1e-6, "progress": False}
    model = tasks.train_matcher(on(device, shapes), unlabelled=True, device=device, **options).model
    found = [tasks.match_pair(*on(device, shapes), model=each, device=device) for each in (None, model)]
    return [len(matches) for matches in found if matches.is_cpu]


@contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


def results(function, device):
    torch.manual_seed(0)
    return [torch.as_tensor(each, device="cpu").detach().double() for each in tree_leaves(function(device))]


def check_group(device, group, default=None):
    faults = []
    for name, function in USES[group].items():
        try:
            expected = results(function, CPU)
            with default_device(default):
                found = results(function, device)
            for ours, theirs in zip(found, expected, strict=True):
                torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-3 * float(theirs.abs().max()) + 1e-7)
        except Exception as error:
            error.add_note(f"in {name}")
            faults.append(error)
    if faults:
        raise ExceptionGroup(f"{group} on {device}", faults)


def test_every_transform_is_used():
    assert TRANSFORMS.keys() == set(transforms.__all__)


@pytest.mark.parametrize("group", USES)
@pytest.mark.parametrize("kind", DEVICES[1:])
def test_another_device_gives_what_the_cpu_gives(kind, group):
    run_on(kind, check_group, group)


@pytest.mark.parametrize("group", ["layers", "preparation"])  # the models and the jobs are made of these
def test_so_does_one_that_works_in_float64_itself(group):
    run_on("simulated", check_group, group)


@pytest.mark.parametrize("group", USES)
def test_the_default_device_changes_nothing_for_inputs_on_the_cpu(group):
    check_group(CPU, group, "meta")


def check_checkpoints(device, folder):
    for job, length in (
        (jobs.classify, {"epochs": 2}),
        (jobs.operator, {"steps": 5}),
        (jobs.match, {"steps": 2}),
    ):
        options = {"device": device, "checkpoint": folder / job.__name__, "progress": False, **length}
        jobs.assert_same_weights(job(**options), job(**options))  # the second finds the first's state


@pytest.mark.parametrize("kind", DEVICES[1:])
def test_a_checkpoint_is_restored_to_another_device(kind, tmp_path):
    run_on(kind, check_checkpoints, tmp_path)


def check_building(device):
    shape, pos = surface(), torch.rand(20, 2)
    builders = [partial(case.make, 6) for case in CASES] + [partial(kind, 3, 2) for kind in MODELS.values()]
    builders += [partial(models.ShapeMatcher, shape, design) for design in ("diffusion", "paper")]
    builders += [lambda: models.MNN(graph.periodic_grid((16,), 2), nested=True)]
    for network in models.MNN, models.MultiscaleOperator:
        builders += [partial(network, graph.cluster_tree(pos, 4))]
    builders += [lambda: models.MultiscaleOperator(graph.periodic_grid((11, 7), 2))]
    for build in builders:
        with default_device(device):
            model = build()
        for tensor in *model.parameters(), *model.buffers():
            assert tensor.device == (float64_device(device) if tensor.dtype == torch.float64 else device)


@pytest.mark.parametrize("kind", ["meta", *DEVICES])
def test_layers_and_models_are_built_on_the_default_device(kind):
    if kind == "meta":
        check_building(torch.device("meta"))
    else:
        run_on(kind, check_building)


def test_files_and_figures_need_no_default_device(tmp_path):
    shape, data, file = surface(), block_graph(40, 0.8), tmp_path / "model"
    np.savez(tmp_path / "graph.npz", **data.to_dict())
    saved = [
        models.ShapeMatcher(shape),
        models.MNN(graph.cluster_tree(torch.rand(20, 2), 4)),
        models.MoNet(3, 2),
        models.MultiscaleOperator(graph.cluster_tree(torch.rand(20, 2), 4)),
    ]
    with default_device("meta"):
        for model in saved:
            models.save(model, file)
            torch.testing.assert_close(models.load(file).state_dict(), model.state_dict())
        mesh.write(tmp_path / "shape.ply", shape)
        assert torch.equal(mesh.read(tmp_path / "shape.ply").face, shape.face)
        assert torch.equal(datasets.read_graph(tmp_path / "graph.npz").x, data.x)
        assert datasets.creatures(1)[0].face.is_cpu
        plot.polynomials(filters.Bernstein(2))
        plot.kernels(saved[2].conv1)
        plot.correspondence(shape, shape, torch.arange(60, device="cpu"))
        plot.fields(data.x[:, 0], data.x[:, 1])
