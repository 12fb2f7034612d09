import numpy as np
import pytest
import torch

from tgx.datasets import read_graph

STEPS = np.arange(60)
NOISE = np.random.default_rng(0).normal(size=60)


def from_npz(x, folder):
    np.savez(folder / "graph.npz", x=x, edges=[[0, 1]])
    return read_graph(folder / "graph.npz").x


def from_csv(x, folder):
    rows = (f"{1_700_000_001 + node},{a!r},{b!r}" for node, (a, b) in enumerate(x.tolist()))
    (folder / "features.csv").write_text("\n".join(["id,a,b", *rows]))
    (folder / "edges.csv").write_text("source,target\n")
    return read_graph(folder).x


@pytest.mark.parametrize("read", [from_npz, from_csv])
@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (1_700_000_000 + STEPS, torch.float64),
        (1_700_000_000 + STEPS % 2, torch.float64),
        (np.where(STEPS, 1_700_000_000 + STEPS, 0), torch.float64),
        (52.52 + 1e-5 * NOISE, torch.float64),
        (1_700_000_000 + 86_401 * STEPS, torch.float32),
        (1000 + NOISE, torch.float32),
        (1e-12 * NOISE, torch.float32),
        (np.where(STEPS, NOISE, 123_456_789_012.3), torch.float32),
        (10_000_000 + STEPS, torch.float32),
        (np.full(60, 1_700_000_001), torch.float32),
        (np.where(STEPS % 2, 0.3, 0.1 + 0.2), torch.float32),
    ],
)
def test_features_are_float64_only_where_float32_would_lose_their_spread(read, column, dtype, tmp_path):
    x = np.stack([STEPS, column], 1)
    torch.testing.assert_close(read(x, tmp_path), torch.from_numpy(x).to(dtype), atol=0, rtol=0)
