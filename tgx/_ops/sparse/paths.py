"""The steps for a matrix, on its device's path."""

from tgx._ops.dispatch import choose_path
from tgx._ops.halo import HaloSteps, Matrix, PartitionedCsr
from tgx._ops.sparse.compiled import CompiledSteps
from tgx._ops.sparse.reference import PlainSteps
from tgx._ops.sparse.steps import Steps


def make_steps(matrix: Matrix, width: int) -> Steps:
    if isinstance(matrix, PartitionedCsr):
        return HaloSteps(matrix, make_steps(matrix.inner, width), make_steps(matrix.outer, width))
    path = choose_path(matrix.value.device)
    if path == "triton":
        from tgx._ops.sparse.gpu import TritonSteps

        return TritonSteps(matrix, width)
    return (CompiledSteps if path == "cpu" else PlainSteps)(matrix, width)
