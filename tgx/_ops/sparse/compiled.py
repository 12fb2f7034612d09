"""The two sparse products on the compiled engine."""

from torch import Tensor

from tgx._ops.engine.call import call, narrow
from tgx._ops.sparse.steps import Steps


class CompiledSteps(Steps):
    def product(self, cur: Tensor, prev: Tensor | None = None, scale: float = 1.0) -> Tensor:
        (rowptr, col, value), rows = self.matrix, self.matrix.num_rows
        out = cur.new_empty(rows, cur.size(1)) if prev is None else prev
        call("product", cur.dtype, rows, *cur.shape, rowptr, narrow(col), value, cur, prev, float(scale), out)
        return out

    def add_sampled(self, left: Tensor, right: Tensor, scale: float, out: Tensor) -> None:
        rowptr, col, _ = self.matrix
        sizes = len(left), *right.shape
        call("add_sampled", out.dtype, *sizes, rowptr, narrow(col), left, right, float(scale), out)
