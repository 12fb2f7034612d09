"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances."""

from collections.abc import Callable
from operator import call
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from tgx._internals import copy_each, subtract_each
from tgx._ops.devices import batched_eigh
from tgx.tasks.soap_matrices import PADDING, as_real, matrix_positions

MOMENTUM, DECAY, EPSILON = 0.95, 0.99, 1e-12
MAX_SIDE = 640  # a longer side keeps its basis
MAX_COVARIANCE = 1 << 22  # entries for one side of a stack
SAMPLED_EVERY = 2  # steps between updates of the covariances


class Soap(torch.optim.Optimizer):
    """For any module whose trainable parameters all get gradients. Matrices of one shape run as a batch.

    ``run`` calls the parts of a step that always do the same work on the same memory, and may replay them.
    """

    def __init__(self, model: Module, lr: float, run: Callable[[Callable[[], None]], None] = call) -> None:
        self.parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
        super().__init__(self.parameters, {"lr": lr})
        like, stacks = as_real(self.parameters[0]), matrix_positions(model, self.parameters)
        shapes = [as_real(parameter).shape for parameter in self.parameters]
        sizes = [shape.numel() for shape in shapes]
        positions = torch.cat([stack.flatten() for stack in stacks]).to(like.device)
        self.from_stacks = positions.argsort()[-sum(sizes) :]
        self.to_stacks = positions.masked_fill(positions == PADDING, sum(sizes))
        # The gradients and then the updates, in the parameters' order, and a zero for the stacks' padding.
        self.padded, self.rate, self.run = like.new_zeros(sum(sizes) + 1), like.new_zeros(()), run
        self.flat = self.padded[:-1]
        self.pieces = [piece.view(shape) for piece, shape in zip(self.flat.split(sizes), shapes, strict=True)]
        self.work, self.mean, self.square = buffers = like.new_zeros(3, len(positions))
        self.spare = like.new_zeros(len(positions))
        parts = buffers.split([stack.numel() for stack in stacks], 1)
        self.stacks = [
            _Stack(part.unflatten(1, s.shape), self.spare) for part, s in zip(parts, stacks, strict=True)
        ]
        self.steps = 0

    def state_dict(self) -> dict[str, Any]:
        stacks = [[list(stack.covariance.values()), list(stack.basis.values())] for stack in self.stacks]
        return {
            "state": {0: {"steps": self.steps, "mean": self.mean, "square": self.square, "stacks": stacks}}
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = state_dict["state"][0]
        self.steps = state["steps"]
        self.mean.copy_(state["mean"])
        self.square.copy_(state["square"])
        for stack, (covariances, bases) in zip(self.stacks, state["stacks"], strict=True):
            for axis, covariance, basis in zip(stack.basis, covariances, bases, strict=True):
                stack.covariance[axis].copy_(covariance)
                stack.basis[axis].copy_(basis)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        copy_each(self.pieces, [as_real(p.grad) for p in self.parameters])  # type: ignore[arg-type]
        torch.index_select(self.padded, 0, self.to_stacks, out=self.work)
        if self.steps % SAMPLED_EVERY == 0:
            self.run(self._observe)
        for stack in self.stacks:
            if self.steps % stack.interval == 0 or self.steps in (4, 16):
                stack.renew_bases()
        self.steps += 1
        correction = (1 - DECAY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        self.rate.fill_(self.param_groups[0]["lr"] * correction)
        self.run(self._update)

    def _observe(self) -> None:
        for stack in self.stacks:
            for covariance, gradient, transpose in stack.observed:
                covariance.baddbmm_(gradient, transpose, beta=DECAY**SAMPLED_EVERY)

    def _update(self) -> None:
        for stack in self.stacks:
            stack.rotate(stack.forth)
        self.mean.lerp_(self.work, 1 - MOMENTUM)
        self.square.mul_(DECAY).addcmul_(self.work, self.work, value=1 - DECAY)
        torch.div(self.mean, torch.sqrt(self.square, out=self.spare).add_(EPSILON), out=self.work)
        for stack in self.stacks:
            stack.rotate(stack.back)
        torch.index_select(self.work, 0, self.from_stacks, out=self.flat).mul_(self.rate)
        subtract_each(list(map(as_real, self.parameters)), self.pieces)


class _Stack:
    """Matrices of one shape: views of the optimiser's buffers, and a covariance and basis for each side."""

    def __init__(self, buffers: Tensor, spare: Tensor) -> None:
        work, self.mean, self.square = buffers
        self.work = work
        self.spare = spare[: work.numel()].view_as(work)  # its start is aligned, which speeds up a product
        count = len(work)
        sides = {
            axis: size
            for axis, size in enumerate(work.shape[1:])
            if 1 < size <= MAX_SIDE and count * size**2 <= MAX_COVARIANCE
        }
        self.covariance = {axis: work.new_zeros(count, size, size) for axis, size in sides.items()}
        self.basis = {axis: work.new_ones(count, size).diag_embed() for axis, size in sides.items()}
        self.interval = max([40, *(size // 2 for size in sides.values())])  # keeps eigensolves' share small
        # Even a view costs a call, so a step's are all made here.
        pairs = (work, work.mT), (work.mT, work)
        self.observed = [(covariance, *pairs[axis]) for axis, covariance in self.covariance.items()]
        self.forth = {axis: basis if axis else basis.mT for axis, basis in self.basis.items()}
        self.back = {axis: factor.mT for axis, factor in self.forth.items()}

    def rotate(self, factors: dict[int, Tensor]) -> None:
        """work ← factors[0] · work · factors[1], by way of ``spare``."""
        source, target = self.work, self.spare
        for axis, factor in factors.items():
            torch.bmm(*((source, factor) if axis else (factor, source)), out=target)
            source, target = target, source
        if source is not self.work:
            self.work.copy_(source)

    def renew_bases(self) -> None:
        """The moments move to the new bases, the second as the variances of independent entries would."""
        bases = {axis: batched_eigh(covariance)[1] for axis, covariance in self.covariance.items()}
        turns = {axis: self.basis[axis].mT @ basis for axis, basis in bases.items()}
        self.mean.copy_(_change(self.mean, turns))
        self.square.copy_(_change(self.square, {axis: turn.square() for axis, turn in turns.items()}))
        for axis, basis in bases.items():
            self.basis[axis].copy_(basis)  # in one layout, so that a resumed run rounds the same way


def _change(matrices: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        matrices = torch.bmm(matrices, basis) if axis else torch.bmm(basis.mT, matrices)
    return matrices
