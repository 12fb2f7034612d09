import io
import zipfile

import numpy as np
import pytest
import torch
from numpy.lib import format as npy

from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.reading import read_inputs, read_pairs

X = np.random.default_rng(0).integers(2, size=(6, 16, 8))


@pytest.mark.parametrize(
    ("x", "y", "dim", "read_x", "read_y", "channel_axis"),
    [
        ((16,), (16,), None, (1, 16), (1, 16), False),
        ((16, 16), (16, 16), None, (1, 16, 16), (1, 16, 16), False),
        ((16, 16), (16, 16), 1, (16, 16), (16, 16), True),
        ((16,), (17, 16), None, (1, 16), (17, 16), True),
        ((3, 320), (3, 320), None, (3, 320), (3, 320), True),
        ((10, 16), (16,), None, (10, 16), (1, 16), False),
        ((4, 16), (4, 16), 2, (1, 4, 16), (1, 4, 16), False),
        ((16, 4), (16, 4), 2, (1, 16, 4), (1, 16, 4), False),
        ((2, 16, 8), (16, 8), None, (2, 16, 8), (1, 16, 8), False),
        ((16, 8), (1, 16, 8), None, (1, 16, 8), (1, 16, 8), True),
    ],
)
def test_layout(x, y, dim, read_x, read_y, channel_axis):
    pairs = read_pairs((np.ones((5, *x)), np.ones((5, *y))), Layout(dim=dim))
    assert (pairs.x.shape[1:], pairs.y.shape[1:], pairs.channel_axis) == (read_x, read_y, channel_axis)


def test_scattered_points_keep_their_digits():
    pos = 5e6 + np.arange(16) / 100
    pairs = read_pairs((np.ones((5, 16, 16)), np.ones((5, 16)), pos))
    assert (pairs.x.shape, pairs.y.shape) == ((5, 16, 16), (5, 1, 16))
    assert pairs.pos.tolist() == pos[:, None].tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, "u1", "i8", "f2", "f8", ">f4", ">i2"])
def test_every_real_array_reads_alike(tmp_path, dtype, order):
    stored = X.astype(dtype, order=order)
    np.savez_compressed(tmp_path / "a.npz", x=stored, y=stored, note=np.array([{}]))
    np.save(tmp_path / "a.npy", stored)
    x, y, *_ = read_pairs(tmp_path / "a.npz")
    for read in x[:, 0], y[:, 0], read_inputs(tmp_path / "a.npy", 1, (16, 8), False).x[:, 0]:
        torch.testing.assert_close(read, torch.tensor(X).float())
        assert read.is_contiguous()


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float64])
def test_torch_files(tmp_path, dtype):
    x = torch.tensor(X).to(dtype).requires_grad_(dtype.is_floating_point)
    torch.save({"x": x, "y": x, "viscosity": 0.1}, tmp_path / "a.pt")
    assert read_pairs(tmp_path / "a.pt").x[:, 0].tolist() == X.tolist()
    assert read_inputs(tmp_path / "a.pt", 1, (16, 8), False).x[:, 0].tolist() == X.tolist()


def spoil(value, *samples):
    x = X.astype(float)
    x[list(samples), 3, 3] = value
    return x


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "u": X}, "no array is named y; it holds x, u"),
        ({"x": X, "y": X[:4]}, "x has 6 samples, but y has 4"),
        ({"x": X, "y": spoil(np.nan, 1, 4)}, "y has NaN or infinite values in samples 1, 4 "),
        ({"x": spoil(np.inf, 2), "y": X}, "x has NaN or infinite values in sample 2 "),
        ({"x": spoil(1e60, 2), "y": X}, "too large for float32 in sample 2"),
        ({"x": X * 1j, "y": X}, "real numbers"),
        ({"x": X.astype(object), "y": X}, "objects"),
        ({"x": X[:0], "y": X[:0]}, "empty"),
        ({"x": X[:, 0, 0], "y": X}, r"x has the shape \[6\]"),
        ({"x": X, "y": X[:, :8, :6]}, "one 1D grid"),
        ({"x": X[..., :3], "y": X[..., :3]}, "channels seem to be last"),
        ({"x": X[..., 0], "y": X}, "channels seem to be last"),
        ({"x": X, "y": X[..., None]}, "channels seem to be last"),
        ({"x": X, "y": X, "pos": np.ones((16, 2))}, "channels seem to be last"),
        ({"x": X, "y": X, "pos": np.ones((9, 2))}, "pos has 9 points"),
        ({"x": X, "y": X, "pos": np.ones((2, 8))}, "d from 1 to 3"),
        ({"x": X, "y": X, "pos": np.full((8, 2), np.nan)}, "points 0, 1, 2, 3, 4 and 3 more"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=f"a.npz: .*{cause}"):
        read_pairs(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"x": X, "y": X}, "never loaded"),
        ([torch.ones(3, 8)], "holds a list"),
        ({"x": "text", "y": torch.ones(3, 8)}, "not a str"),
        ({"x": torch.ones(3, 8).to_sparse(), "y": torch.ones(3, 8)}, "dense"),
        ({"x": torch.ones(1).expand(10**6, 10**6), "y": torch.ones(3, 8)}, "the limit is"),
    ],
)
def test_bad_torch_files_are_named(tmp_path, stored, cause):
    torch.save(stored, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=f"a.pt.*{cause}"):
        read_pairs(tmp_path / "a.pt")


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_cut_files(tmp_path, kept):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "a.npz", x=X)
    torch.save({"x": torch.tensor(X)}, tmp_path / "a.pt")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(ValueError, match=f"{path.name}: it is damaged"):
            read_inputs(path, 1, (16, 8), False)


@pytest.mark.parametrize(("samples", "cause"), [(10**7, "holds less data"), (10**12, "the limit is")])
def test_a_header_alone_allocates_nothing(tmp_path, samples, cause):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (samples, 320)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in "x.npy", "y.npy":
            archive.writestr(name, header.getvalue())
    with pytest.raises(ValueError, match=cause):
        read_pairs(tmp_path / "a.npz")


def test_inputs_must_fit_the_model():
    assert read_inputs(X, 6, (16, 8), False)[0].shape == (1, 6, 16, 8)
    with pytest.raises(ValueError, match=r"\[6, 16, 8\], but the model takes \[samples, 2, 8, 16\]"):
        read_inputs(X, 2, (8, 16), False)
    with pytest.raises(ValueError, match="channels before"):
        read_inputs(X, 8, (16,), False)


@pytest.mark.parametrize("dtype", ["f8", "i8", "u4"])
def test_a_spread_that_float32_would_lose_is_kept(dtype):
    stamps = np.stack([X[:, 0], 1_700_000_000 + X[:, 1]], 1).astype(dtype)
    x, y, *_ = read_pairs((stamps, X[:, 0].astype(dtype)))
    assert (x.tolist(), y.dtype) == (stamps.tolist(), torch.float32)


def test_values_that_float32_would_make_zero_are_refused():
    with pytest.raises(ValueError, match=r"channel 0 of y .* too small for float32"):
        read_pairs((X, 1e-50 * X))


@pytest.mark.parametrize("name", ["a.pt", "a.npz"])
def test_one_changed_bit_is_noticed(tmp_path, name):
    x, path = torch.rand(600, 16), tmp_path / name
    torch.save({"x": x}, path) if name == "a.pt" else np.savez(path, x=x)
    content = bytearray(path.read_bytes())
    content[content.index(x[300].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: it is damaged.*CRC"):
        read_inputs(path, 1, (16,), False)


def test_a_header_that_lost_samples_is_noticed(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones((600, 16)))
    path.write_bytes(path.read_bytes().replace(b"(600, 16)", b"(200, 16)"))
    with pytest.raises(ValueError, match=r"it is damaged.*CRC"):
        read_inputs(path, 1, (16,), False)


@pytest.mark.parametrize("zipped", [True, False])
def test_torch_files_without_checksums_are_read(tmp_path, request, zipped):
    torch.serialization.set_crc32_options(False)
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    torch.save(torch.tensor(X), tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert read_inputs(tmp_path / "a.pt", 1, (16, 8), False).x[:, 0].tolist() == X.tolist()
