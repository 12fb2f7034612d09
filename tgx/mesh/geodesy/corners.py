"""A mesh as its corners: their lengths, angles and neighbours, which is all that its geodesics depend on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# Less excess than this, in radians, is rounding, and less of a miss is a hit.
FLAT = 1e-6


class Corners(NamedTuple):
    """Every corner twice: first as its triangle is wound, then mirrored.

    With both windings at hand a path crosses any edge between two triangles, even on a Möbius strip.
    """

    vertex: Tensor
    ahead: Tensor  # the triangle's next corner, counter-clockwise
    behind: Tensor
    across: Tensor  # the corner facing this one over the opposite edge, or the number of corners if none does
    opposite: Tensor  # that edge's length
    angle: Tensor
    forward: Tensor  # whether this copy runs the way that bearings at its vertex rise
    start: Tensor  # the bearing, at the vertex, of the edge to the corner ahead
    end: Tensor  # and of the edge to the corner behind
    total: Tensor  # [V], the sum of a vertex's angles
    closed: Tensor  # [V], whether its triangles form one full ring
    pinched: Tensor  # [V], whether they form several fans

    def apexes(self) -> tuple[Tensor, Tensor]:
        """A ray enters a triangle between a (right) and b (left), and sees its corner at a + (b - a) apex.

        These are the real and imaginary parts. Past a boundary they are NaN, which fails every test.
        """
        ratio = self.opposite[self.ahead] / self.opposite
        turn, nan = self.angle[self.behind], ratio.new_tensor([math.nan])
        return torch.cat([ratio * turn.cos(), nan]), torch.cat([-ratio * turn.sin(), nan])

    def exits(self) -> Tensor:
        """``[2, corners + 1]``: the next corner for a ray that passes this one on the right, and the left."""
        none = self.across.new_tensor([len(self.across)])
        return torch.stack([torch.cat([self.across[side], none]) for side in (self.ahead, self.behind)])


def find_corners(pos: Tensor, face: Tensor) -> Corners:
    """Of at least one clean face."""
    count, half = 6 * face.size(1), 3 * face.size(1)
    index = torch.arange(count, device=pos.device)
    rows = index[:half].view(3, -1)
    after, before = rows.roll(-1, 0).flatten(), rows.roll(1, 0).flatten()
    ahead, behind = torch.cat([after, before + half]), torch.cat([before, after + half])
    opposite, angle = (values.flatten().repeat(2) for values in lengths_and_angles(pos, face))
    vertex = face.flatten().repeat(2)
    across = facing_corners(face.roll(-1, 0).flatten(), face.roll(1, 0).flatten(), len(pos))

    clockwise = torch.cat([behind, index.new_tensor([count])])[across[behind]]
    longest = int(face.flatten().bincount().max())
    head, start, ring = walk_fans(clockwise, angle, longest)
    lowest = index.clone().scatter_reduce_(0, head, index, "amin")[head]
    forward = lowest < lowest.roll(half)

    # The fans that meet at a vertex take its bearings one after the other.
    heads = ((head == index) & forward).nonzero()[:, 0]
    owner, sweep = vertex[heads], torch.zeros_like(angle).index_add_(0, head, angle)[heads]
    total = pos.new_zeros(len(pos)).index_add_(0, owner, sweep)
    pinched = owner.bincount(minlength=len(pos)) > 1
    if pinched.any():
        order = owner.argsort(stable=True)
        earlier = sweep[order].cumsum(0) - sweep[order] - (total.cumsum(0) - total)[owner[order]]
        start = start + torch.zeros_like(start).index_put_((heads[order],), earlier)[head]
    closed = torch.zeros_like(pinched).index_put_((owner,), ring[heads]) & ~pinched
    start, end = (
        torch.where(forward, start, (start + angle).roll(half)),
        torch.where(forward, start + angle, start.roll(half)),
    )
    return Corners(
        vertex, ahead, behind, across, opposite, angle, forward, start, end, total, closed, pinched
    )


def lengths_and_angles(pos: Tensor, face: Tensor) -> tuple[Tensor, Tensor]:
    """``[3, F]`` each. If a triangle has no area, all edges grow by a hair, which gives it some."""
    points = pos[face]
    length = (points.roll(1, 0) - points.roll(-1, 0)).norm(dim=2)
    slack = length.sum(0) - 2 * length
    hair = (1e-9 * length.mean().clamp(min=1e-30) - slack.min()).clamp(min=0)
    length, slack = length + hair, slack + hair
    # The half-angle formula stays accurate on needles, where the law of cosines does not.
    angle = 2 * torch.atan2((slack.roll(1, 0) * slack.roll(-1, 0)).sqrt(), (length.sum(0) * slack).sqrt())
    return length, angle


def facing_corners(tail: Tensor, tip: Tensor, vertices: int) -> Tensor:
    """From the ends of the edge opposite each corner. An edge of three or more triangles joins none."""
    half = len(tail)
    key = torch.minimum(tail, tip) * vertices + torch.maximum(tail, tip)
    order = argsort(key)
    sharing = key[order].unique_consecutive(return_counts=True)[1]
    last = (sharing.cumsum(0) - 1)[sharing == 2]
    one, other = order[torch.cat([last, last - 1])], order[torch.cat([last - 1, last])]
    disagree = tail[one] == tail[other]
    across = tail.new_full((2 * half,), 2 * half)
    across[one], across[one + half] = other + half * disagree, other + half * ~disagree
    return across


def walk_fans(clockwise: Tensor, angle: Tensor, longest: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each corner's first corner in its fan, the angle between the two, and whether the fan is a ring.

    Pointers double their reach each round, so a vertex of any degree takes few rounds.
    """
    count, rounds = len(angle), math.ceil(math.log2(longest))
    index = torch.arange(count, device=angle.device)
    first = clockwise == count
    jump, lowest = torch.where(first, index, clockwise), torch.where(first, -1, index)
    for _ in range(rounds):
        lowest, jump = torch.minimum(lowest, lowest.index_select(0, jump)), jump.index_select(0, jump)
    first |= lowest == index
    jump = torch.where(first, index, clockwise)
    start = angle.index_select(0, jump).masked_fill_(first, 0)
    for _ in range(rounds):
        start, jump = start + start.index_select(0, jump), jump.index_select(0, jump)
    return jump, start, lowest >= 0


def argsort(key: Tensor) -> Tensor:
    """Stable. On a CPU NumPy's merges the runs that are already sorted, and torch's does not."""
    return torch.from_numpy(key.numpy().argsort(kind="stable")) if key.is_cpu else key.argsort(stable=True)
