"""Dense products between the nodes and the modes of each graph in a batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgx.graph.coarsening import place_in_graph


class Blocks(NamedTuple):
    """A batch cut into blocks of its graphs' mean size, so that padding at most doubles it."""

    slot: Tensor  # [nodes], each node's row among those of all blocks
    graph: Tensor  # [blocks]
    size: int
    num_graphs: int

    def pad(self, rows: Tensor) -> Tensor:
        """``[..., nodes, columns]`` → ``[..., blocks, size, columns]``."""
        padded = rows.new_zeros(*rows.shape[:-2], self.graph.size(0) * self.size, rows.size(-1))
        return padded.index_copy(-2, self.slot, rows).unflatten(-2, (self.graph.size(0), self.size))


def block_size(nodes: int, graphs: int) -> int:
    return (nodes + graphs - 1) // graphs


def cut_into_blocks(batch: Tensor) -> Blocks | None:
    """None for a single graph, which needs no padding."""
    sizes = batch.bincount()
    if len(sizes) == 1:
        return None
    size = block_size(len(batch), len(sizes))
    counts = -(-sizes // size)
    slot = (counts.cumsum(0) - counts)[batch] * size + place_in_graph(batch)
    return Blocks(slot, torch.repeat_interleave(counts), size, len(sizes))


def to_modes(x: Tensor, vectors: Tensor, blocks: Blocks | None) -> Tensor:
    """Each graph's ``vectors``ᵀ x: ``[..., nodes, channels]`` → ``[..., graphs, k, channels]``."""
    if blocks is None:
        return (vectors.T @ x).unsqueeze(-3)
    parts = blocks.pad(vectors).mT @ blocks.pad(x)
    total = parts.new_zeros(*parts.shape[:-3], blocks.num_graphs, *parts.shape[-2:])
    return total.index_add(-3, blocks.graph, parts)


def to_nodes(spectrum: Tensor, vectors: Tensor, blocks: Blocks | None) -> Tensor:
    """Each graph's ``vectors`` times its spectrum: the transpose of ``to_modes``."""
    if blocks is None:
        return vectors @ spectrum.squeeze(-3)
    padded = blocks.pad(vectors) @ spectrum.index_select(-3, blocks.graph)
    return padded.flatten(-3, -2).index_select(-2, blocks.slot)
