import re
from pathlib import Path

import torch
from scipy.linalg import expm
from scipy.special import eval_chebyu

from tests.oracles import assert_near, dense_laplacian, random_graph

PAGE = Path(__file__).parents[2] / "docs" / "filters.md"


def test_the_basis_in_the_docs_filters_a_graph():
    snippets = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (snippet,) = (text for text in snippets if "(Basis)" in text)
    exec(snippet, names := {})
    layer, lam = names["layer"], torch.linspace(0, 2, 21, dtype=torch.float64)
    expected = eval_chebyu(range(11), lam.numpy()[:, None] - 1)
    assert_near(layer.basis.evaluate(lam), torch.from_numpy(expected), 1e-12)
    edge_index, weight = random_graph(15, 40)
    kernel = torch.from_numpy(expm(-dense_laplacian(edge_index, weight, 15).numpy()))
    assert_near(layer(torch.eye(15), edge_index, weight), kernel, 1e-5)
