from zlib import crc32

import numpy as np

from tgx.datasets.nodes.structure import structural_features


def splitmix(state):
    value = (state + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def test_the_features_that_model_files_depend_on():
    edges, names = np.array([[0, 1, 1, 2, 2, 3, 1], [1, 0, 2, 2, 3, 1, 2]]), ["a", "b", "7", "é", "alone"]
    near = np.eye(5)
    near[edges[0], edges[1]] = near[edges[1], edges[0]] = 1
    mean, degree = near / near.sum(1, keepdims=True), np.log(near.sum(1))
    hashes = [splitmix(crc32(name.encode())) for name in names]
    place = np.linalg.matrix_power(mean, 4) @ [[int(bit) - 0.5 for bit in f"{each:064b}"] for each in hashes]
    roles = [degree, mean @ degree, mean @ mean @ degree, (near * degree).max(1)]
    expected = np.column_stack([*roles, place / np.linalg.norm(place, axis=1, keepdims=True)])
    np.testing.assert_allclose(structural_features(edges, names), expected, atol=1e-6)
