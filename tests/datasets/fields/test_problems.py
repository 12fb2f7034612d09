import errno
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch
from safetensors.torch import save
from torch.testing import assert_close

from tgx.datasets import ks1d, nlse1d, nlse2d
from tgx.datasets.fields import problems
from tgx.datasets.fields.problems import PROBLEMS

GRIDS = {"nlse1d": (320,), "nlse2d": (80, 80), "ks1d": (320,), "ks2d": (64, 64)}


def assert_same(pair, expected):
    assert_close(tuple(pair), tuple(expected), rtol=2e-7, atol=1e-12)


@pytest.fixture
def solved(monkeypatch):
    """The sizes of the batches that reach the Schrödinger solver."""
    sizes, solve = [], problems.solve_schrodinger
    monkeypatch.setattr(problems, "solve_schrodinger", lambda v: sizes.append(len(v)) or solve(v))
    return sizes


@pytest.mark.parametrize("name", GRIDS)
def test_fields(name):
    v, u = PROBLEMS[name](3)
    assert v.shape == u.shape == (3, *GRIDS[name])
    assert v.dtype == u.dtype == torch.float32
    v, u = v.flatten(1), u.flatten(1)
    assert u.min() > 0
    if name.startswith("nlse"):
        assert v.amin(1).eq(1).all()
        assert_close(u.square().mean(1), torch.ones(3))
    else:
        assert_close(u.mean(1) * (80 if name == "ks1d" else 16**2), torch.full((3,), 2.0))


@pytest.mark.parametrize("wells", [1, 8])
def test_a_state_a_well(wells):
    assert ks1d(1, wells=wells)[1].mean() * 80 == pytest.approx(wells)


@pytest.mark.parametrize("name", GRIDS)
def test_a_sample_depends_on_its_seed_and_index_alone(name):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    v, u = PROBLEMS[name](5, seed=3)
    assert_same(PROBLEMS[name](2, seed=3), (v[:2], u[:2]))
    assert len(torch.cat([v, PROBLEMS[name](2, seed=4)[0]]).flatten(1).sum(1).unique()) == 7
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", GRIDS)
def test_gpu_gives_the_same_samples(name):
    assert_same(PROBLEMS[name](4, device="cuda"), PROBLEMS[name](4))


def test_cache_serves_smaller_requests_and_grows(tmp_path, solved):
    root = tmp_path / "new" / "folder"
    v, u = nlse1d(7)
    for samples in (4, 4, 2, 7, 5):
        assert_same(nlse1d(samples, root=root), (v[:samples], u[:samples]))
    assert solved == [7, 4, 3]
    assert len(list(root.iterdir())) == 1


def test_cache_key(tmp_path, monkeypatch):
    for options in ({}, {"seed": 1}, {"wells": 3}):
        assert_same(ks1d(1, root=tmp_path, **options), ks1d(1, **options))
    nlse1d(1, root=tmp_path)
    monkeypatch.setattr(problems, "VERSION", problems.VERSION + 1)
    nlse1d(1, root=tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) == 5


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: save({"other": torch.ones(1)}),
    ],
    ids=["empty", "cut", "one bit", "foreign"],
)
def test_damaged_cache_is_generated_again(tmp_path, solved, damage):
    expected = nlse1d(2, root=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged") as caught:
        assert_same(nlse1d(2, root=tmp_path), expected)
    assert caught[0].filename == __file__
    nlse1d(2, root=tmp_path)
    assert solved == [2, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="has no modes")
def test_the_cache_is_private(tmp_path):
    nlse1d(1, root=tmp_path)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_of_two_jobs_on_a_fresh_root_only_one_solves(tmp_path, solved, monkeypatch):
    both_found_nothing = Barrier(2)
    monkeypatch.setattr(problems, "check_writable", lambda _: both_found_nothing.wait(30))
    with ThreadPoolExecutor(2) as pool:
        assert_same(*pool.map(lambda _: nlse1d(3, root=tmp_path / "fresh"), range(2)))
    assert solved == [3]


def test_a_complete_cache_needs_no_right_to_write(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    expected = nlse1d(3, root=tmp_path)
    with monkeypatch.context() as read_only:  # modes do not bind every user
        read_only.setattr("os.open", refuse)
        read_only.setattr("os.access", lambda *_: False)
        assert_same(nlse1d(3, root=tmp_path), expected)
        with pytest.raises(PermissionError, match="nlse1d-seed0"):
            nlse1d(4, root=tmp_path)


def test_a_full_disk_names_the_file_and_still_gives_the_samples(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.warns(UserWarning, match="nlse1d-seed0-v2.safetensors: No space left"):
        assert_same(nlse1d(2, root=tmp_path), nlse1d(2))
    assert not list(tmp_path.iterdir())


def test_an_interrupted_job_keeps_what_it_has_solved(tmp_path, monkeypatch):
    sizes = []

    def solve(v):
        sizes.append(len(v))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return 2 * v

    monkeypatch.setattr(problems, "solve_schrodinger", solve)
    with pytest.raises(KeyboardInterrupt):
        nlse2d(100, root=tmp_path)
    v, u = nlse2d(100, root=tmp_path)
    assert sizes[0] + sum(sizes[2:]) == 100
    assert torch.equal(u, 2 * v)


def test_root_that_is_a_file_fails_before_any_work(tmp_path, solved):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="it is not a folder"):
        nlse1d(1, root=tmp_path / "file")
    assert not solved


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_progress_on_a_terminal_only(monkeypatch, terminal, progress):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    nlse1d(1, progress=progress)
    assert bool(stream.getvalue()) == (terminal and progress)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("samples", value) for value in (0, -1, 2.0, True, "3", 800_001)),
        *(("seed", value) for value in (-1, 0.5, None, 2**64)),
        *(("wells", value) for value in (0, 9, 2.5)),
        *(("device", value) for value in ("nonsense", "meta", "cuda:99")),
    ],
)
def test_bad_arguments(name, value):
    with pytest.raises(ValueError, match=name):
        ks1d(**{"samples": 1, name: value})


def test_the_limit_is_stated():
    with pytest.raises(ValueError, match="from 1 to 40,000"):
        nlse2d(40_001)
