"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from tgx.tasks.soap_matrices import PADDING, as_real, matrix_positions

MOMENTUM, DECAY, EPSILON = 0.95, 0.99, 1e-12
MAX_SIDE = 640  # a longer side keeps its basis
MAX_COVARIANCE = 1 << 22  # entries for one side of a stack
SAMPLED_EVERY = 2  # steps between updates of the covariances


class Soap(torch.optim.Optimizer):
    """For any module whose trainable parameters all get gradients. Matrices of one shape run as a batch."""

    def __init__(self, model: Module, lr: float) -> None:
        self.parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
        super().__init__(self.parameters, {"lr": lr})
        like, stacks = as_real(self.parameters[0]), matrix_positions(model, self.parameters)
        self.sizes = [as_real(parameter).numel() for parameter in self.parameters]
        positions = torch.cat([stack.flatten() for stack in stacks]).to(like.device)
        self.from_stacks = positions.argsort()[-sum(self.sizes) :]
        self.to_stacks = positions.masked_fill(positions == PADDING, sum(self.sizes))
        self.work, self.mean, self.square = buffers = like.new_zeros(3, len(positions))
        parts = buffers.split([stack.numel() for stack in stacks], 1)
        self.stacks = [_Stack(*part.unflatten(1, s.shape)) for part, s in zip(parts, stacks, strict=True)]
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
        gradients = [as_real(p.grad).flatten() for p in self.parameters]  # type: ignore[arg-type]
        torch.index_select(torch.cat([*gradients, self.work.new_zeros(1)]), 0, self.to_stacks, out=self.work)
        for stack in self.stacks:
            stack.observe(self.steps)
            stack.rotate()
        self.steps += 1
        self.mean.lerp_(self.work, 1 - MOMENTUM)
        self.square.mul_(DECAY).addcmul_(self.work, self.work, value=1 - DECAY)
        torch.div(self.mean, self.square.sqrt().add_(EPSILON), out=self.work)
        for stack in self.stacks:
            stack.rotate_back()
        rate = self.param_groups[0]["lr"] * (1 - DECAY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        updates = self.work.index_select(0, self.from_stacks).split(self.sizes)
        for parameter, update in zip(map(as_real, self.parameters), updates, strict=True):
            parameter.sub_(update.view_as(parameter), alpha=rate)


class _Stack:
    """Matrices of one shape: views of the optimiser's buffers, and a covariance and basis for each side."""

    def __init__(self, work: Tensor, mean: Tensor, square: Tensor) -> None:
        self.work, self.mean, self.square = work, mean, square
        count = len(work)
        sides = {
            axis: size
            for axis, size in enumerate(work.shape[1:])
            if 1 < size <= MAX_SIDE and count * size**2 <= MAX_COVARIANCE
        }
        self.covariance = {axis: work.new_zeros(count, size, size) for axis, size in sides.items()}
        self.basis = {axis: torch.eye(size).to(work).repeat(count, 1, 1) for axis, size in sides.items()}
        self.interval = max(
            [40, *(size // 2 for size in sides.values())]
        )  # keeps the eigensolves' share small

    def observe(self, step: int) -> None:
        if step % SAMPLED_EVERY == 0:
            for axis, covariance in self.covariance.items():
                gradient = self.work.mT if axis else self.work
                covariance.baddbmm_(gradient, gradient.mT, beta=DECAY**SAMPLED_EVERY)
        if step % self.interval == 0 or step in (4, 16):
            self._renew_bases()

    def rotate(self) -> None:
        self.work.copy_(_change(self.work, self.basis))

    def rotate_back(self) -> None:
        self.work.copy_(_change(self.work, {axis: basis.mT for axis, basis in self.basis.items()}))

    def _renew_bases(self) -> None:
        """The moments move to the new bases, the second as the variances of independent entries would."""
        bases = {axis: torch.linalg.eigh(c.double())[1].to(c.dtype) for axis, c in self.covariance.items()}
        turns = {axis: self.basis[axis].mT @ basis for axis, basis in bases.items()}
        self.mean.copy_(_change(self.mean, turns))
        self.square.copy_(_change(self.square, {axis: turn.square() for axis, turn in turns.items()}))
        for axis, basis in bases.items():
            self.basis[axis].copy_(basis)  # in one layout, so that a resumed run rounds the same way


def _change(matrices: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        matrices = torch.bmm(matrices, basis) if axis else torch.bmm(basis.mT, matrices)
    return matrices
