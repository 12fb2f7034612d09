import re

import numpy as np
import pytest
import torch
from scipy.io import savemat

from examples import learn_filters
from tests.oracles import assert_near


def grid_modes(side):
    path = np.eye(side, k=1) + np.eye(side, k=-1)
    adjacency = np.kron(path, np.eye(side)) + np.kron(np.eye(side), path)
    degree = adjacency.sum(0)
    return np.linalg.eigh(np.eye(side**2) - adjacency / np.sqrt(np.outer(degree, degree)))


def test_targets_are_those_of_the_whole_eigendecomposition():
    lam, modes = map(torch.from_numpy, grid_modes(10))
    images = torch.rand(10, 10, 3, dtype=torch.float64)
    expected = modes @ ((torch.pi * lam).sin().abs()[:, None] * (modes.T @ images.flatten(0, 1)))
    assert_near(learn_filters.filter_exactly(images, [learn_filters.TARGETS["comb"]])[0], expected, 1e-12)


def test_free_filters_reach_the_least_squares_floor(tmp_path, capsys):
    pixels = np.random.default_rng(0).random((144, 2))
    (tmp_path / "raw").mkdir()
    savemat(tmp_path / "raw" / "2Dgrid.mat", {"F": pixels})
    learn_filters.main(tmp_path, tmp_path / "filters.png", steps=20, paper_epochs=2)
    text = capsys.readouterr().out
    floors, trained = np.array(re.findall(r"floor (\S+), free filter (\S+) ", text), dtype=float).T
    np.testing.assert_allclose(trained, floors, rtol=0.01)
    assert len(floors) == text.count("paper's model") == 5
    assert (tmp_path / "filters.png").read_bytes().startswith(b"\x89PNG")

    (lam, modes), inside = grid_modes(12), np.pad(np.ones((8, 8), bool), 2).ravel()
    problems = [(modes * (x @ modes))[inside] for x in pixels.T]
    errors = [
        np.linalg.lstsq(p @ np.vander(lam - 1, 11), p @ abs(np.sin(np.pi * lam)), None)[1] for p in problems
    ]
    assert floors[-1] == pytest.approx(np.mean(errors), rel=1e-3)


def test_pictures_come_with_scikit_image():
    pytest.importorskip("skimage")
    images = learn_filters.load_images(None, 10)
    assert images.shape == (10, 10, 10)
    assert 0 <= images.min() < images.max() <= 1
    with pytest.raises(ValueError, match="got 11"):
        learn_filters.load_images(None, 11)
