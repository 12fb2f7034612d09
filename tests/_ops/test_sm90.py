"""Compile, for an H100 and with no GPU, what the launchers ask for.

Triton reads TRITON_INTERPRET when a kernel is defined, so this file runs itself as a script without it. There
a launch compiles its kernel and runs nothing. To cover more kernels, add a function to ``LAUNCHERS``.
"""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import pytest
import torch

from tgx._ops.blocks.plan import plan_blocks
from tgx._ops.csr import Csr
from tgx._ops.patches.edge_weights import Gradients, Kernels
from tgx._ops.patches.row_blocks import Neighbours

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")

DTYPES, INDEX_DTYPES = (torch.float32, torch.float64), (torch.int32, torch.int64)


def run_steps(width, dtype, index, degrees=(1000, 1), k=0, every_step=True):
    from tgx._ops.sparse.gpu import TritonSteps

    rowptr, entries = torch.tensor([0, *degrees]).cumsum(0).to(index), sum(degrees)
    matrix = Csr(rowptr, torch.zeros(entries, dtype=index), torch.ones(entries, dtype=dtype))
    steps, x = TritonSteps(matrix, width), torch.ones(len(degrees), width, dtype=dtype)
    prev, c = (x, x.new_ones(k + 1, 1)[k]) if k else (None, x[0])
    steps.ascend(x, prev, 2.0 if k else 1.0, c, x, x, c.clone())
    steps.add_sampled(x, x, 2.0, matrix.value)
    if every_step:
        steps.product(x, prev)
        steps.descend(x, prev, 2.0, c, x)


def launch_steps():
    """Every step in every pair of types, and every tile of every kernel: ``ascend`` contains the others."""
    from tgx._ops.sparse.gpu import choose_tile

    for dtype, index in product(DTYPES, INDEX_DTYPES):
        run_steps(128, dtype, index)
    for dtype in DTYPES:
        for width in {choose_tile(width, dtype): width for width in range(1, 300)}.values():
            run_steps(width, dtype, torch.int32, every_step=False)


def launch_steps_at_other_sizes():
    """Triton would specialise on counts that are 1 or multiples of 16, and on a coefficient's alignment."""
    for k, degrees in enumerate([[0], [1], [1] * 16, [40], [40] * 16, [600] * 16, [3] * 1001]):
        run_steps(100 + 52 * k, torch.float32, torch.int32, degrees, k)


def run_patches(count, width, dtype, index, dims=2, degrees=(1000, 1), grad_u=True):
    """With no ``dims``, explicit weights."""
    from tgx._ops.patches.gpu import triton_blocks

    rowptr, entries = torch.tensor([0, *degrees]).cumsum(0).to(index), torch.zeros(sum(degrees), dtype=index)
    u, x = torch.ones(len(entries), dims or count, dtype=dtype), torch.ones(1, width, dtype=dtype)
    mu = u.new_ones(count, dims) if dims else None
    kernels, into = Kernels(u, mu, mu, range(dims)), Gradients(u if grad_u else None, mu, mu)
    for block in triton_blocks(Neighbours(rowptr, entries, entries), kernels, width):
        block.adjoint(block.gather(x), x, x, into)


def launch_patches():
    """The largest tile in both types, with and without vector loads, then the smaller tiles."""
    run_patches(25, 64, torch.float32, torch.int32)
    run_patches(25, 64, torch.float32, torch.int32, grad_u=False)
    run_patches(25, 65, torch.float32, torch.int64)
    run_patches(25, 64, torch.float64, torch.int64)
    run_patches(3, 16, torch.float32, torch.int32)
    run_patches(9, 30, torch.float32, torch.int32, dims=0)


def launch_patches_at_other_sizes():
    for k, degrees in enumerate([[1], [1] * 16, [256] * 16, [3] * 1001]):
        run_patches(32 + 77 * k, 64 + 52 * k, torch.float32, torch.int32, 1 + 5 * k, degrees)


def run_blocks(channels, batch, dtype, degrees=(1000, 1)):
    from tgx._ops.blocks import gpu as blocks

    target = torch.repeat_interleave(torch.tensor(degrees))
    edges = plan_blocks(torch.stack([target, target]), torch.arange(len(target))).by_target
    weight = torch.ones(len(target), channels, channels, dtype=dtype)
    x = weight.new_ones(len(degrees), channels, batch)
    blocks.product(edges, weight, x)
    blocks.weight_gradient(edges, x, x)


def launch_blocks():
    """Every tile, then the largest with no vector loads, and in float64."""
    for channels in 6, 12, 25:
        run_blocks(channels, 200, torch.float32)
    run_blocks(25, 33, torch.float32)
    run_blocks(25, 200, torch.float64)


def launch_blocks_at_other_sizes():
    for channels, batch, degrees in (1, 4, [1]), (16, 64, [16] * 16), (70, 1, [3] * 101):
        run_blocks(channels, batch, torch.float32, degrees)


LAUNCHERS = [
    launch_steps,
    launch_steps_at_other_sizes,
    launch_patches,
    launch_patches_at_other_sizes,
    launch_blocks,
    launch_blocks_at_other_sizes,
]


def describe(kernel, launcher):
    from triton import knobs

    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    names = kernel.src.fn.arg_names
    constants = {names[path[0]]: value for path, value in kernel.src.constants.items()}
    return {
        "name": kernel.name,
        "launcher": launcher.__name__,
        "constants": constants,
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "ir": kernel.asm["ttir"],
        "ptx": kernel.asm["ptx"],
    }


def compile_launches():
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    h100 = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    driver.set_active(h100)
    run, variants = JITFunction.run, {}

    def compile_only(self, *args, **kwargs):
        kernel = run(self, *args, **kwargs | {"warmup": True})
        variants.setdefault(kernel.hash, (kernel, launcher))

    JITFunction.run = compile_only
    for launcher in LAUNCHERS:
        launcher()
    return [describe(*variant) for variant in variants.values()]


@pytest.fixture(scope="module")
def variants():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=env))


def label(variant):
    return variant["name"], variant["constants"]


def test_every_public_kernel_compiles(variants):
    from triton.runtime import KernelInterface

    modules = [import_module(f"tgx._ops.{family}.gpu_kernels") for family in ("sparse", "patches", "blocks")]
    members = [member for module in modules for member in vars(module).items()]
    kernels = {name for name, value in members if isinstance(value, KernelInterface) and name[0] != "_"}
    assert {variant["name"] for variant in variants} == kernels
    assert all(".target sm_90" in variant["ptx"] for variant in variants)


def test_offsets_are_64_bit(variants):
    for variant in variants:
        assert set(re.findall(r"tt\.addptr .*[ x](i\d+)>? loc", variant["ir"])) == {"i64"}, label(variant)
        assert not re.findall(r"arith\.muli .*[ x]i32>? loc", variant["ir"]), label(variant)


def test_no_register_spills(variants):
    assert [label(variant) for variant in variants if variant["stack"]] == []


def test_aligned_rows_are_loaded_in_vectors(variants):
    vectors = [variant for variant in variants if variant["constants"].get("VECTOR", 1) > 1]
    assert vectors
    for variant in vectors:
        assert f"ld.global.v{variant['constants']['VECTOR']}." in variant["ptx"], label(variant)


def test_block_products_keep_full_precision(variants):
    for variant in variants:
        if variant["launcher"] == "launch_blocks":
            assert ".tf32" not in variant["ptx"], label(variant)


def test_other_sizes_compile_nothing_new(variants):
    assert [label(v) for v in variants if v["launcher"].endswith("at_other_sizes")] == []


if __name__ == "__main__":
    json.dump(compile_launches(), sys.stdout)
