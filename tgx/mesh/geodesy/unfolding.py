"""Shortest paths from every vertex to those near it, exact on the polyhedron.

A shortest path is straight in the unfolded triangles, and bends only at a saddle, a boundary or a pinch.
``straight_paths`` finds the straight pieces by pushing wedges of rays through the mesh, a triangle a round,
and ``bend_paths`` chains them.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor

from tgx.mesh.geodesy.corners import FLAT, Corners
from tgx.mesh.geodesy.paths import Paths, join, shortest, sort_key, stable_order, where

# Paths handled at once: few enough to stay in the cache, and enough to hide the cost of a call.
BLOCK = 60_000
# A centre may unfold this many triangles for each vertex that it wants. Even meshes need about ten.
EFFORT = 64


class Unfolding:
    """The search for each vertex's ``wanted`` nearest vertices within ``radius``."""

    def __init__(self, corners: Corners, wanted: Tensor, radius: float) -> None:
        self.corners, self.wanted = corners, wanted
        self.reach = torch.full_like(corners.total, radius)
        self.allowance = EFFORT * (wanted.clamp(max=2048) + 8)
        self.apex, self.exits = corners.apexes(), corners.exits().flatten()
        self.handedness = corners.forward.to(corners.angle.dtype) * 2 - 1
        # Bearings say nothing at a pinch, and too little on a triangle of almost no area.
        slivers = where(corners.angle < 100 * FLAT)
        slivers = torch.cat([slivers, corners.ahead[slivers]])  # the mirrored copy has the third corner
        self.loose = corners.pinched.index_fill(0, corners.vertex[slivers], True)

    def run(self, patch_size: float) -> Paths:
        """``patch_size`` is a guess that sizes the blocks."""
        roots = where(self.corners.forward)
        roots = roots[stable_order(self.corners.vertex[roots])]
        vertices = len(self.reach)
        blocks = math.ceil(vertices * (patch_size + 6) / BLOCK)
        firsts = torch.arange(0, vertices, math.ceil(vertices / blocks), device=roots.device)
        cuts = [*torch.searchsorted(self.corners.vertex[roots], firsts).tolist(), len(roots)]
        parts = [self.straight_paths(roots[first:last]) for first, last in pairwise(cuts) if last > first]
        straight = join(parts)
        keys = sort_key(straight.centre, straight.length)
        counts = straight.centre.bincount(minlength=vertices)
        starts = counts.cumsum(0) - counts
        for i, part in enumerate(parts):
            parts[i] = self.bend_paths(part, straight, keys, starts)
        del straight, keys
        return join(parts)

    def edges(self, roots: Tensor) -> Paths:
        """One edge of each corner, and the other where it ends a fan."""
        c = self.corners
        last = roots[c.across[c.ahead[roots]] == len(c.across)]
        ahead, behind = c.ahead[roots], c.behind[last]
        paths = Paths(
            c.vertex[torch.cat([roots, last])],
            c.vertex[torch.cat([ahead, behind])],
            c.opposite[torch.cat([c.behind[roots], c.ahead[last]])],
            torch.cat([c.start[roots], c.end[last]]),
            torch.cat([c.end[ahead], c.start[behind]]),
        )
        return paths.take(where(paths.length <= self.reach[paths.centre]))

    def straight_paths(self, roots: Tensor) -> Paths:
        """From the vertices of these corners, which are sorted by vertex."""
        c, pick = self.corners, torch.index_select
        found, centres = [self.edges(roots)], c.vertex[roots]
        block = slice(int(centres[0]), int(centres[-1]) + 1)
        most = int(self.wanted[block].max())
        # Each wedge has the centre at the origin and its root corner's bisector along x. It holds the
        # rays whose slopes lie between low and high.
        half = c.angle[roots] / 2
        bisector, cos, sin = c.start[roots] + half, half.cos(), half.sin()
        right, left = c.opposite[c.behind[roots]], c.opposite[c.ahead[roots]]
        ax, ay, bx, by, low, high = right * cos, -right * sin, left * cos, left * sin, -sin / cos, sin / cos
        corner, root = c.across[roots], torch.arange(len(roots), device=roots.device)
        reach, review = self.reach[centres], max(1, round(math.sqrt(most) * 0.6))

        for step in range(1, 32 + 4 * min(most, 256)):
            count = len(corner)
            along, aside, dx, dy = (
                pick(self.apex[0], 0, corner),
                pick(self.apex[1], 0, corner),
                bx - ax,
                by - ay,
            )
            cx = torch.addcmul(ax, dx, along).addcmul_(dy, aside, value=-1)
            cy = torch.addcmul(ay, dx, aside).addcmul_(dy, along)
            length, limit = (cx * cx).addcmul_(cy, cy).sqrt_(), pick(reach, 0, root)
            above, below = torch.addcmul(cy, low, cx, value=-1), (high * cx).sub_(cy)

            margin = torch.minimum(above, below).add_(length, alpha=FLAT)
            hit = where(torch.minimum(margin, limit - length) >= 0)
            seen, source, x, y = pick(corner, 0, hit), pick(root, 0, hit), pick(cx, 0, hit), pick(cy, 0, hit)
            ex, ey = x - pick(ax, 0, hit), y - pick(ay, 0, hit)
            back = torch.atan2(x * ey - y * ex, x * ex + y * ey).mul_(pick(self.handedness, 0, seen))
            paths = Paths(
                pick(centres, 0, source),
                pick(c.vertex, 0, seen),
                pick(length, 0, hit),
                torch.atan2(y, x).add_(pick(bisector, 0, source)),
                pick(c.end, 0, seen) - back,
            )
            loops = paths.centre == paths.vertex
            found.append(paths.take(where(~loops)) if loops.any() else paths)

            if step == review:
                review += max(2, step // 2)
                if count > len(roots) and (most < 2048 or step > 32):  # else it costs more than it saves
                    paths = join(found)
                    found = [paths.take(shortest(paths, self.wanted, self.reach))]
                live = (pick(centres, 0, root) - block.start).bincount(minlength=block.stop - block.start)
                self.allowance[block] -= live * (review - step)
                reach = self.reach[centres].masked_fill_(self.allowance[centres] < 0, 0)
                limit = pick(reach, 0, root)

            # The ray to the corner splits the wedge. A half goes on if it is not empty and is within reach.
            share = above.clamp_(min=0) / below.clamp_(min=0).add_(above)
            xs, ys = torch.cat([ax, cx, bx]), torch.cat([ay, cy, by])
            slopes = torch.cat([low, torch.lerp(low, high, share), high])
            ax, ay, low = xs[:-count], ys[:-count], slopes[:-count]
            bx, by, high = xs[count:], ys[count:], slopes[count:]
            dx, dy = ax - bx, by - ay
            slope = (dx / dy.clamp(min=1e-200)).clamp_(low, high)
            gap = (ax * by).addcmul_(ay, bx, value=-1).div_(dy.addcmul_(slope, dx)).square_()
            gap = gap.addcmul_(gap, slope.square_()).view(2, -1)
            keep = where(torch.minimum((limit.square_() - gap).view(-1), (high - low).sub_(1e-9)) >= 0)
            if not len(keep):
                break
            ax, ay, bx, by, low, high = (pick(values, 0, keep) for values in (ax, ay, bx, by, low, high))
            root = pick(torch.cat([root, root]), 0, keep)
            corner = pick(self.exits, 0, pick(torch.cat([corner, corner + len(self.apex[0])]), 0, keep))
        else:
            self.allowance[centres[root]] = -1
        paths = join(found)
        return paths.take(shortest(paths, self.wanted, self.reach))

    def bend_paths(self, paths: Paths, straight: Paths, keys: Tensor, starts: Tensor) -> Paths:
        """Extend ``paths`` by ``straight`` ones, of which ``keys`` and ``starts`` are an index."""
        c, pick = self.corners, torch.index_select
        # A centre that ran out of effort may have missed straight paths, so its paths may bend anywhere.
        spent = self.allowance < 0
        free = self.loose | spent
        bends = free | (c.total > torch.where(c.closed, 2 * math.pi, math.pi) + FLAT)
        widest = torch.where(c.closed, c.total - math.pi, math.inf) + FLAT
        fresh = paths
        while True:
            fresh = fresh.take(where(pick(bends, 0, fresh.vertex) | pick(spent, 0, fresh.centre)))
            left = (pick(self.reach, 0, fresh.centre) - fresh.length).clamp_(min=0)
            first = pick(starts, 0, fresh.vertex)
            counts = torch.searchsorted(keys, sort_key(fresh.vertex, left), right=True) - first
            # A shortest path leaves at least a half turn on either side of a bend.
            anywhere = pick(free, 0, fresh.vertex) | pick(spent, 0, fresh.centre)
            least = torch.full_like(left, math.pi - FLAT).masked_fill_(anywhere, 0)
            most = pick(widest, 0, fresh.vertex).masked_fill_(anywhere, math.inf)
            longer = []
            pieces = 1 + int(counts.sum()) // (8 * BLOCK)
            for rows in torch.arange(len(counts), device=keys.device).tensor_split(pieces):
                sizes = counts[rows]
                within = torch.repeat_interleave(sizes)
                second = pick(first[rows] - sizes.cumsum(0) + sizes, 0, within)
                second += torch.arange(len(within), device=keys.device)
                row = pick(rows, 0, within)
                turn = (pick(straight.departure, 0, second) - pick(fresh.arrival, 0, row)).abs_()
                fits = where(torch.minimum(turn - pick(least, 0, row), pick(most, 0, row) - turn) >= 0)
                one, two = fresh.take(row[fits]), straight.take(second[fits])
                # A small toll on each bend, lest a detour of no length tie with its own start for ever.
                length = (one.length + two.length) * (1 + 1e-7)
                both = Paths(one.centre, two.vertex, length, one.departure, two.arrival)
                both = both.take(where(both.centre != both.vertex))
                longer.append(both.take(shortest(both, self.wanted, self.reach)) if pieces > 1 else both)
            if not any(len(part.centre) for part in longer):
                return paths
            known, rivals = len(paths.centre), join([paths, *longer])
            rows = shortest(rivals, self.wanted, self.reach)
            paths, fresh = rivals.take(rows), rivals.take(rows[rows >= known])
