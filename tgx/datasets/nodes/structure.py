"""Features for a graph that has none. Model files depend on them, so they must never change."""

from hashlib import blake2b

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, eye_array

from tgx.models._parts.columns import Column

SIGNS, HOPS = 64, 4
STRUCTURE: Column = {"name": "graph structure", "kind": "structure", "channels": 4 + SIGNS}


def structural_features(edge_index: np.ndarray, node_names: list[str]) -> np.ndarray:
    """Four channels of degrees tell a node's role, and the others its place in the graph.

    For the place, each node's name is hashed to signs, which are then averaged over a few hops. So nodes
    that lie close together come out alike, whatever the order of the files.
    """
    count, (source, target) = len(node_names), edge_index
    given = csr_array((np.ones(len(source), bool), (source, target)), (count, count))
    near = given + given.T + eye_array(count, dtype=bool, format="csr")
    starts, neighbours = torch.from_numpy(near.indptr).long(), torch.from_numpy(near.indices).long()
    sizes = starts.diff()[:, None].float()

    def pooled(values: torch.Tensor, mode: str = "sum") -> torch.Tensor:
        return F.embedding_bag(neighbours, values, starts[:-1], mode=mode)

    digests = (blake2b(name.encode(errors="replace"), digest_size=SIGNS // 8).digest() for name in node_names)
    bits = np.unpackbits(np.frombuffer(b"".join(digests), np.uint8)).reshape(count, SIGNS)
    place = torch.from_numpy(bits).float().sub_(0.5)
    for _ in range(HOPS):
        place = pooled(place).div_(sizes)
    around = pooled(degree := sizes.log()) / sizes
    roles = [degree, around, pooled(around) / sizes, pooled(degree, "max")]
    return torch.cat([*roles, F.normalize(place, out=place)], 1).numpy()
