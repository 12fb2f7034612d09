import os
import signal
from contextlib import contextmanager
from functools import partial
from itertools import count
from unittest.mock import patch

import pytest
import torch.distributed as dist

from tests import jobs
from tests.ranks import PROCESSES, on_ranks
from tgx import models
from tgx.tasks import stopping
from tgx.tasks.checkpoints import Checkpoint
from tgx.tasks.stopping import Stop

JOBS = {"classify": (jobs.classify, "save"), "operator": (jobs.operator, "out"), "match": (jobs.match, "out")}


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def signalled(number, step=3):
    """Send this process the signal during a step."""
    ask, steps = Stop.is_asked, count(1)

    def signal_and_ask(self, device):
        if next(steps) == step:
            signal.raise_signal(number)
        return ask(self, device)

    with patch.object(Stop, "is_asked", signal_and_ask):
        yield


@pytest.mark.parametrize("name", JOBS)
def test_ctrl_c_writes_the_model_and_a_checkpoint_that_ends_as_an_unbroken_run(name, tmp_path, capsys):
    job, key = JOBS[name]
    files = {key: tmp_path / "model.safetensors", "checkpoint": tmp_path / "state"}
    with signalled(signal.SIGINT), pytest.raises(KeyboardInterrupt):
        job(**files)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert sorted(os.listdir(tmp_path)) == ["model.safetensors", "state"]
    assert str(files[key]) in capsys.readouterr().err
    partial_model = models.load(files[key])
    result = job(**files)
    jobs.assert_same_weights(result, job())
    assert any(
        (a != b).any() for a, b in zip(partial_model.parameters(), result.model.parameters(), strict=True)
    )


@pytest.mark.parametrize("name", JOBS)
def test_a_stopped_run_replaces_no_file(name, tmp_path):
    job, key = JOBS[name]
    (file := tmp_path / "model.safetensors").write_bytes(b"earlier work")
    for _ in range(2):
        with signalled(signal.SIGINT), pytest.raises(KeyboardInterrupt):
            job(**{key: file})
    assert file.read_bytes() == b"earlier work"
    for kept in "model.partial.safetensors", "model.partial-2.safetensors":
        assert list(models.load(tmp_path / kept).parameters())


def test_python_writes_only_where_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with signalled(signal.SIGINT), pytest.raises(KeyboardInterrupt):
        jobs.operator()
    jobs.operator()
    assert os.listdir() == []


def terminate_a_job(file):
    with signalled(signal.SIGTERM):
        jobs.operator(out=file)


def test_sigterm_still_ends_a_python_program(tmp_path):
    (process := PROCESSES.Process(target=terminate_a_job, args=[tmp_path / "model"])).start()
    process.join()
    assert process.exitcode == -signal.SIGTERM
    assert isinstance(models.load(tmp_path / "model"), models.MNN)


def test_a_later_ctrl_c_does_not_wait_for_the_step(monkeypatch):
    monkeypatch.setattr(stopping, "monotonic", iter([0, 0.1, 5]).__next__)
    survived = []

    def press_three_times():
        with Stop():
            for press in range(3):
                signal.raise_signal(signal.SIGINT)
                survived.append(press)

    with pytest.raises(KeyboardInterrupt):
        press_three_times()
    assert survived == [0, 1]


def stop_one_rank(folder):
    for name, (job, key) in JOBS.items():
        job = partial(job, distributed=True)
        with signalled(signal.SIGINT, 3 if dist.get_rank() else 0), pytest.raises(KeyboardInterrupt):
            job(**{key: folder / name}, checkpoint=folder / f"{name}.state")
        assert list(models.load(folder / name).parameters())
        jobs.assert_same_weights(job(checkpoint=folder / f"{name}.state"), job())


def test_a_signal_to_one_rank_stops_all(tmp_path):
    on_ranks(2, stop_one_rank, tmp_path)


def test_a_checkpoint_in_use_is_refused(tmp_path):
    with Checkpoint(tmp_path / "state"), pytest.raises(OSError, match=r"another job is using .*state"):
        jobs.classify(checkpoint=tmp_path / "state")
    jobs.classify(checkpoint=tmp_path / "state")
    assert (os.listdir(tmp_path), (tmp_path / "state").stat().st_mode & 0o077) == (["state"], 0)
