"""MATLAB's and HDF5 files, laid out as public data sets are."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from tgx.datasets.fields.axes import Layout
from tgx.datasets.fields.reading import read_inputs, read_pairs

X, Y = np.random.default_rng(0).random((2, 5, 9, 13), dtype=np.float32)
NAMED = Layout(x="coeff", y="sol")


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip")


def write_matlab_73(path, arrays):
    """HDF5 behind a header of 512 bytes, with each array's axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if values.dtype == "u2" else "single")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "old.mat": savemat,
    "zipped.mat": lambda path, arrays: savemat(path, arrays, do_compression=True),
    "new.mat": write_matlab_73,
    "a.h5": write_hdf5,
    "a.HDF5": write_hdf5,
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
}


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    def write(**arrays):
        WRITERS[request.param](path := tmp_path / request.param, arrays)
        return path

    return write


def test_every_format_reads_alike(written):
    path = written(coeff=X, sol=Y, other=X[0])
    pairs = read_pairs(path, NAMED)
    assert (pairs.x[:, 0].tolist(), pairs.y[:, 0].tolist()) == (X.tolist(), Y.tolist())
    assert pairs.description.startswith("coeff [5, 9, 13] as 5 samples and a 2D grid of 9 × 13, and sol")
    assert (
        read_pairs(path, Layout(x="coeff", y="sol", subsample=4)).y[:, 0].tolist() == Y[:, ::4, ::4].tolist()
    )
    assert read_inputs(path, 1, (9, 13), False, layout=NAMED).x[:, 0].tolist() == X.tolist()


def test_channels_and_times_last(written):
    u = np.stack([X, Y, X + Y], -1)
    path, first = written(x=X, y=u), np.moveaxis(u, -1, 1)
    assert (
        read_pairs(path, Layout(channels_last=True, subsample=2)).y.tolist() == first[..., ::2, ::2].tolist()
    )
    pairs = read_pairs(path, Layout(trajectories=True, time_last=True))
    assert (pairs.x.tolist(), pairs.y.tolist()) == (first[:, :1].tolist(), first[:, 1:].tolist())


def test_a_missing_key_and_nan_name_the_file(written):
    path = written(coeff=X, sol=np.where(np.arange(5)[:, None, None] == 3, np.nan, Y))
    with pytest.raises(ValueError, match=f"{path.name}: no array is named x; it holds coeff, sol"):
        read_pairs(path)
    with pytest.raises(ValueError, match=f"{path.name}: sol has NaN or infinite values in sample 3 "):
        read_pairs(path, NAMED)


@pytest.mark.parametrize("kept", [0, 0.03, 0.5, 0.97])
def test_a_cut_file_is_named(written, kept):
    path = written(coeff=X, sol=Y)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{path.name}: (it is damaged|no array is named sol)"):
        read_pairs(path, NAMED)


def test_a_group_for_each_sample(tmp_path):
    states = np.random.default_rng(0).random((11, 3, 8, 8, 2), dtype=np.float32)
    write_hdf5(path := tmp_path / "a.h5", {f"{i}/data": each for i, each in enumerate(states)} | {"0/t": X})
    pairs = read_pairs(path, Layout(y="*/data", trajectories=True, channels_last=True))
    assert pairs.x.tolist() == np.moveaxis(states[:, 0], -1, 1).tolist()
    assert pairs.y[:, 3].tolist() == states[:, 2, ..., 1].tolist()
    with pytest.raises(ValueError, match=r"0/t has the shape \[5, 9, 13\], but 0/data"):
        read_pairs(path, Layout(y="0/*", trajectories=True))


def test_what_holds_no_numbers_is_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"x": {"field": X}, "y": Y})
    write_matlab_73(tmp_path / "b.mat", {"x": X.astype("u2"), "y": Y})
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4")
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**6), "f4", chunks=(8, 8))[0, 0] = 1
    causes = {"a.mat": "MATLAB struct", "b.mat": "MATLAB char", "c.h5": "x is empty", "d.h5": "the limit is"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read_pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "options", "read"),
    [
        ((16, 16, 16), {"dim": 3}, (1, 16, 16, 16)),
        ((16, 16, 16), {"dim": 2}, (16, 16, 16)),
        ((32, 32, 20), {"channels_last": True}, (20, 32, 32)),
        ((2, 8, 9, 10), {}, (2, 8, 9, 10)),
        ((8, 9, 10, 2), {"channels_last": True}, (2, 8, 9, 10)),
        ((17, 16), {"trajectories": True}, (1, 16)),
        ((17, 16, 16), {"trajectories": True}, (1, 16, 16)),
        ((17, 2, 16), {"trajectories": True}, (2, 16)),
        ((3, 8, 8, 8), {"trajectories": True, "dim": 3}, (1, 8, 8, 8)),
    ],
)
def test_axes(shape, options, read):
    values = np.ones((4, *shape))
    assert (
        read_pairs(
            {"y": values} if "trajectories" in options else (values, values), Layout(**options)
        ).x.shape[1:]
        == read
    )


@pytest.mark.parametrize("shape", [(16, 16, 16), (32, 32, 20), (8, 16, 16)])
def test_four_axes_with_a_long_second_are_refused(shape):
    with pytest.raises(ValueError, match=r"--dim 3.*--dim 2.*--channels-last"):
        read_pairs((np.ones((4, *shape)),) * 2)


def test_the_state_that_trajectories_start_from():
    def times(first, **names):
        return 1 + read_pairs({"x": first, "y": Y}, Layout(trajectories=True, **names)).y.size(1)

    assert (times(Y[:, 0]), times(X[:, 0], y="y"), times(X[:, 0], x="x", y="y")) == (9, 9, 10)
    with pytest.raises(ValueError, match="x is not the first state of y"):
        times(X[:, 0])
    with pytest.raises(ValueError, match=r"a state of y has \[5, 13\]"):
        times(X)
    with pytest.raises(ValueError, match="single time"):
        read_pairs(Y[:, :1], Layout(trajectories=True))


def test_a_time_that_seems_to_be_last_is_refused():
    with pytest.raises(ValueError, match="the time seems to be last"):
        read_pairs(np.ones((4, 16, 16, 10)), Layout(trajectories=True))


@pytest.mark.parametrize("last", [False, True])
def test_arrays_are_joined_as_channels(last):
    arrays, both = {"a": X, "b": Y}, np.stack([X, Y], 1)
    assert read_pairs(arrays, Layout(x="a,b", y="a", channels_last=last)).x.tolist() == both.tolist()
    assert (
        read_pairs(arrays, Layout(y="a,b", trajectories=True, channels_last=last)).x.tolist()
        == both[:, :, 0].tolist()
    )


def test_one_field_of_one_channel_that_is_last():
    inputs = read_inputs(X[0, ..., None], 1, (9, 13), False, layout=Layout(channels_last=True))
    assert (inputs.x.shape, inputs.single) == ((1, 1, 9, 13), True)
