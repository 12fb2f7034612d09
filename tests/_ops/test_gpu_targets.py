"""Compile what the launchers ask for, for three generations of GPU and with none at hand.

Triton reads TRITON_INTERPRET when a kernel is defined, so this file runs itself as a script without it. There
a launch compiles its kernel and runs nothing. CI runs the file on the oldest Triton too.
"""

import json
import os
import re
import subprocess
import sys
import warnings
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import pytest
import torch

from tgx import models, nn
from tgx._ops.csr import Csr
from tgx._ops.dispatch import force_path
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.patches.routes import make_patches
from tgx._ops.series import rounding
from tgx._ops.sparse.paths import make_steps
from tgx.graph import Laplacian, periodic_grid

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")

CAPABILITIES = 75, 80, 90


def train_default_models(dtype, nodes=20, degree=4, batch=32):
    edge_index, edges = torch.randint(nodes, (2, nodes * degree)), nodes * degree

    def step(model, width, *graph):
        x = torch.ones(nodes, width, dtype=dtype, requires_grad=True)
        model.to(dtype)(x, *graph).sum().backward()

    learned = torch.ones(edges, dtype=dtype, requires_grad=True)
    step(models.BernNet(64, 7), 64, edge_index)
    step(models.BernNet(64, 7), 64, Laplacian(edge_index, learned, nodes))
    step(nn.ChebConv(64, 64, 3), 64, edge_index)
    step(nn.ChebConv(64, 64, 3, None), 64, edge_index, learned.detach())
    step(nn.GMMConv(64, 7, 2, 3), 64, edge_index, torch.ones(edges, 2, dtype=dtype))
    step(nn.GMMConv(16, 16, 2, 3), 16, edge_index, torch.ones(edges, 2, dtype=dtype, requires_grad=True))
    step(nn.GMMConv(64, 64, 2, 25, period=(None, 6)), 64, edge_index, torch.ones(edges, 2, dtype=dtype))
    models.MNN(periodic_grid([320], 5)).to(dtype)(torch.ones(batch, 320, dtype=dtype)).sum().backward()


def launch_defaults():
    from tgx._ops.gpu_kernels import store_one
    from tgx._ops.gpu_launch import Launcher

    Launcher(store_one)((1,), torch.empty(1))
    for dtype in torch.float32, torch.float64:
        train_default_models(dtype)


def launch_at_other_sizes():
    """Triton would specialise on counts that are 1 or multiples of 16, and on the alignment of slices."""
    for nodes, degree, batch in (1, 1, 4), (16, 16, 16), (3, 11, 200), (1001, 40, 64):
        train_default_models(torch.float32, nodes, degree, batch)


def launch_rare_tiles():
    """64-bit offsets, the narrowest and widest rows, and explicit weights."""
    rowptr, col = torch.tensor([0, 1000, 1001]), torch.zeros(1001, dtype=torch.int64)
    for width in 1, 33, 128:
        x = torch.ones(2, width)
        make_steps(Csr(rowptr, col, torch.ones(1001)), width).ascend(x, x, 2.0, x[0], x, x, x[0].clone())
    patches = make_patches(Neighbours(rowptr, col, col), Kernels(torch.ones(1001, 33)))
    (_, block), x = next(patches.gather(torch.ones(2, 65))), torch.ones(2, 65)
    patches.weight_gradients(lambda rows: block, x, True)


def launch_each_choice():
    """What the autotuner would try, at the largest tiles."""
    from tgx._ops.gpu_launch import Launcher

    launch = Launcher.__call__

    def launch_all(self, *arguments, **constants):
        for _ in self.choices:
            self.choices = [*self.choices[1:], self.choices[0]]
            launch(self, *arguments, **constants)

    Launcher.__call__ = launch_all
    x, edge_index = torch.ones(4, 64, requires_grad=True), torch.randint(4, (2, 9))
    nn.ChebConv(64, 64, 3)(x, Laplacian(edge_index, num_nodes=4)).sum().backward()
    nn.GMMConv(64, 64, 2, 25, period=(None, 6))(x, edge_index, torch.ones(9, 2)).sum().backward()
    models.MNN(periodic_grid([320], 5))(torch.ones(32, 320)).sum().backward()


def describe(kernel, launcher):
    import triton

    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        dump = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        usage = subprocess.check_output([dump, "-res-usage", cubin.name], text=True)
    names = kernel.src.fn.arg_names
    return {
        "name": kernel.name,
        "launcher": launcher.__name__,
        "constants": {names[path[0]]: value for path, value in kernel.src.constants.items()},
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "ir": kernel.asm["ttir"],
        "ptx": kernel.asm["ptx"],
    }


def compile_launches(capability):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    gpu = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    driver.set_active(gpu)
    run, variants = JITFunction.run, {}

    def compile_only(self, *args, **kwargs):
        kernel = run(self, *args, **kwargs | {"warmup": True})
        variants.setdefault(kernel.hash, (kernel, launcher))

    JITFunction.run = compile_only
    rounding._weigh_rounding = lambda *_: None  # it would judge memory that no kernel has written
    others = [launch_rare_tiles, launch_each_choice] * (capability == 80)
    with force_path("triton"), warnings.catch_warnings(action="ignore"):
        for launcher in [launch_defaults, launch_at_other_sizes, *others]:
            launcher()
    return [describe(*variant) for variant in variants.values()]


@pytest.fixture(scope="module", params=CAPABILITIES)
def variants(request):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    found = json.loads(subprocess.check_output([sys.executable, __file__, str(request.param)], env=env))
    assert all(f".target sm_{request.param}" in variant["ptx"] for variant in found)
    return found


def label(variant):
    return variant["name"], variant["constants"], variant["stack"]


def test_every_public_kernel_compiles(variants):
    folders = "", "sparse.", "series.", "patches.", "blocks."
    members = [
        item for each in folders for item in vars(import_module(f"tgx._ops.{each}gpu_kernels")).items()
    ]
    kernels = {name for name, value in members if hasattr(value, "fn") and name[0] != "_"}
    assert {variant["name"] for variant in variants} == kernels


def test_the_trial_kernel_tries_a_matrix_product(variants):
    assert any("tt.dot" in variant["ir"] for variant in variants if variant["name"] == "store_one")


def test_offsets_are_64_bit(variants):
    for variant in variants:
        assert set(re.findall(r"tt\.addptr .*[ x](i\d+)>? loc", variant["ir"])) <= {"i64"}, label(variant)
        assert not re.findall(r"arith\.muli .*[ x]i32>? loc", variant["ir"]), label(variant)


def test_sums_are_never_atomic(variants):
    assert [
        label(variant) for variant in variants if re.search(r"\b(atom|red)\.global", variant["ptx"])
    ] == []


def test_shared_memory_fits_every_gpu(variants):
    assert max(variant["shared"] for variant in variants) <= 48 * 1024


def test_no_register_spills(variants):
    if version("triton") < "3.4":
        pytest.skip("the tiles are chosen for today's Triton")
    assert [label(variant) for variant in variants if variant["stack"]] == []


def test_aligned_rows_are_loaded_in_vectors(variants):
    vectors = [variant for variant in variants if variant["constants"].get("VECTOR") == 4]
    assert vectors
    for variant in vectors:
        assert "ld.global.v4." in variant["ptx"], label(variant)


def test_block_products_keep_full_precision(variants):
    blocks = [variant for variant in variants if "ROWS" in variant["constants"]]
    assert blocks
    assert [label(variant) for variant in blocks if ".tf32" in variant["ptx"]] == []


def test_other_sizes_compile_nothing_new(variants):
    assert [label(variant) for variant in variants if variant["launcher"] == "launch_at_other_sizes"] == []


if __name__ == "__main__":
    json.dump(compile_launches(int(sys.argv[1])), sys.stdout)
