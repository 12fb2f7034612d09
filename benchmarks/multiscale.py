"""The paper's multiscale network against a convolution stack a level, and against the solvers: float32."""

import copy
import math
from functools import partial

import torch
from torch import Tensor

from benchmarks.conv_stacks import ConvStacks
from benchmarks.timing import check_agreement, median_times, report_ratios, with_backward
from tgx.datasets.fields.kohn_sham import solve_kohn_sham
from tgx.datasets.fields.problems import PROBLEMS
from tgx.datasets.fields.schrodinger import solve_schrodinger
from tgx.graph import periodic_grid
from tgx.models import MNN
from tgx.tasks.fields.settings import RECIPES

CASES = [((320,), 200), ((320,), 32), ((80, 80), 200), ((80, 80), 32), ((80, 80), 8), ((80, 80), 1)]
GROWTH = [[(320,), (5120,), (20480,), (81920,)], [(80, 80), (160, 160), (320, 320), (640, 640)]]
GROWTH_BATCH = 16
SOLVERS = {
    "nlse1d": (solve_schrodinger, 5),
    "ks1d": (lambda v: solve_kohn_sham(v, 2, 80), 5),
    "nlse2d": (solve_schrodinger, 5),
    "ks2d": (lambda v: solve_kohn_sham(v, 2, 16), 4),
}


def training_job(model: torch.nn.Module, v: Tensor, grad: Tensor):
    """The output and every weight's gradient."""
    return with_backward(lambda: model(v), list(model.parameters()), grad)


def compare(shape: tuple[int, ...], batch: int, device: str, rounds: int) -> None:
    net = MNN(periodic_grid(shape, 5)).to(device)
    v, grad = torch.randn(2, batch, *shape, device=device)
    models = {"MNN": net, "convolutions": ConvStacks(net)}
    if len(shape) == 2:  # oneDNN and cuDNN often prefer this order: the baseline gets the better one
        models["channels last"] = ConvStacks(net).to(memory_format=torch.channels_last)
    exact, x = copy.deepcopy(net).double(), v[:2].double().requires_grad_()  # float32 would flip some ReLUs
    check_agreement(
        *(with_backward(partial(m, x), [x], grad[:2].double()) for m in (exact, ConvStacks(exact)))
    )
    jobs = {name: training_job(model, v, grad) for name, model in models.items()}

    def measure() -> tuple[float, float]:
        ours, *theirs = median_times(jobs, device, rounds * (5 if v.numel() < 10**5 else 1)).values()
        return min(theirs), ours

    report_ratios(f"{shape}, batch {batch}", measure, device)


def peak_bytes(job, device: str) -> int:
    """The most memory that the job holds at once, from the allocator's own records."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        job()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.profiler.profile(profile_memory=True) as profile:
        job()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return int(changes.cumsum(0).max())


def report_growth(shapes: list[tuple[int, ...]], device: str, rounds: int) -> None:
    jobs = {}
    for shape in shapes:
        v, grad = torch.randn(2, GROWTH_BATCH, *shape, device=device)
        jobs[shape] = training_job(MNN(periodic_grid(shape, 5)).to(device), v, grad)
    for shape, milliseconds in median_times(jobs, device, max(1, rounds // 3)).items():
        points, peak = math.prod(shape), peak_bytes(jobs[shape], device)
        scale = GROWTH_BATCH * points * math.log2(points)
        print(
            f"  {shape!s:12}{milliseconds:8.1f} ms {peak / 2**20:7.1f} MiB   "
            f"over N log₂ N: {1e6 * milliseconds / scale:5.1f} ns {peak / scale:5.1f} bytes"
        )


@torch.no_grad()
def report_solver(name: str, device: str, rounds: int) -> None:
    (solve, leaf), recipe = SOLVERS[name], RECIPES["tuned"][name[-2:]]
    v = PROBLEMS[name](200 if name.endswith("1d") else 50, device=device, progress=False)[0].to(device)
    tree = periodic_grid(v.shape[1:], leaf)
    net = MNN(tree, recipe["rank"], recipe["depth"], nested=recipe["nested"], act=recipe["activation"])
    net.to(device)
    theirs, ours = median_times({"solver": lambda: solve(v), "MNN": lambda: net(v)}, device, rounds).values()
    print(
        f"  {name:7} {len(v):3} fields   solver {theirs:7.1f} ms   MNN {ours:6.1f} ms {theirs / ours:6.1f}×"
    )


def run(device: str, rounds: int) -> None:
    torch.backends.cudnn.allow_tf32 = False
    print("The convolution stack's time over that of the paper's MNN, forward and backward")
    for shape, batch in CASES:
        compare(shape, batch, device, rounds)
    print(f"Its growth, at batch {GROWTH_BATCH}")
    for shapes in GROWTH:
        report_growth(shapes, device, rounds)
    print("The tuned recipe's MNN, forward, against the float64 solvers")
    for name in SOLVERS:
        report_solver(name, device, rounds)
