import random
import shutil
import signal
import time
from functools import partial
from unittest.mock import patch

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests import jobs
from tests.ranks import PROCESSES, on_ranks
from tests.stored.files import CHECKPOINTS_1
from tgx import models, tasks
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.checkpoints import Checkpoint
from tgx.tasks.fields.steps import Step

JOBS = {
    "classify": jobs.classify,
    "precompute": partial(jobs.classify, model="jacobi", precompute=True, batch_size=16),
    "soap": jobs.operator,
    "deep": jobs.rollouts,
    "nadam": partial(jobs.operator, optimizer="nadam"),
    "match": jobs.match,
    "match by the paper": partial(jobs.match, design="paper", width=None, depth=None, steps=5),
}


class Stopped(BaseException):
    pass


def finish_in_stages(job, file, stage):
    """Stop the job after every ``stage`` checkpoints, and start it again. Also gives the number of stops."""
    save, saves = Checkpoint.save, []

    def save_and_stop(self, state):
        save(self, state)
        saves.append(None)
        if len(saves) % stage == 0:
            raise Stopped

    with patch.object(Checkpoint, "save", save_and_stop):
        for stops in range(30):
            try:
                return job(checkpoint=file, checkpoint_seconds=0), stops
            except Stopped:
                torch.rand(1)  # the caller's random state must not matter
    raise AssertionError("the job makes no progress")


@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_keeps_being_stopped_ends_as_one_left_alone(name, tmp_path):
    result, stops = finish_in_stages(JOBS[name], tmp_path / "state", 4 if "match" in name else 1)
    expected = JOBS[name]()
    jobs.assert_same_weights(result, expected)
    assert stops >= 1
    for score in "accuracies", "val_accuracy", "relative_error", "validation_error", "steps", "copies":
        assert getattr(result, score, None) == getattr(expected, score, None)


def check_resuming_on_ranks(folder):
    for name in "classify", "soap", "match":
        job = partial(JOBS[name], distributed=True)
        jobs.assert_same_weights(finish_in_stages(job, folder / name, 5)[0], job())


def test_ranks_resume_too(tmp_path):
    on_ranks(3, check_resuming_on_ranks, tmp_path)  # two numbers have the same sum in either order


@pytest.mark.parametrize(
    "job",
    [partial(jobs.classify, epochs=150), partial(jobs.operator, steps=200)],
    ids=["classify", "operator"],
)
def test_a_process_killed_at_a_random_moment_resumes(job, tmp_path):
    file = tmp_path / "state"
    process = PROCESSES.Process(target=job, kwargs={"checkpoint": file, "checkpoint_seconds": 0})
    process.start()
    while process.is_alive() and not file.exists():
        time.sleep(0.005)
    time.sleep(random.Random(0).uniform(0, 0.1))
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    with patch.object(Checkpoint, "save") as resumed:
        result = job(checkpoint=file, checkpoint_seconds=0)
    with patch.object(Checkpoint, "save") as whole:
        jobs.assert_same_weights(result, job(checkpoint=tmp_path / "other", checkpoint_seconds=0))
    assert 0 < resumed.call_count < whole.call_count


def test_a_resumed_job_gets_only_the_time_that_is_left(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(Step, "_set_lr", lambda _, lr: steps.append(lr))
    monkeypatch.setattr("tgx.tasks.budget.perf_counter", lambda: 3.0 * len(steps))
    result, stops = finish_in_stages(partial(jobs.operator, steps=None, minutes=1), tmp_path / "state", 7)
    assert (stops, result.steps, len(steps)) == (2, 19, 19)


@pytest.mark.parametrize("name", ["classify", "soap", "match"])
def test_version_1_checkpoints_go_on(name, tmp_path):
    job = partial(JOBS[name], checkpoint=shutil.copy(CHECKPOINTS_1 / name, tmp_path), checkpoint_seconds=0)
    # Generated data may round differently on another processor, so its fingerprint is fixed.
    module = {"classify": "nodes.classification", "soap": "fields.training", "match": "shapes.training"}[name]
    with patch(f"tgx.tasks.{module}.fingerprint", return_value="0"), patch.object(Checkpoint, "save") as save:
        result = job()
    assert save.call_count == 2
    assert all(value.isfinite().all() for value in result.model.parameters())


def test_another_jobs_file_is_refused_and_kept(tmp_path):
    jobs.classify(checkpoint=(file := tmp_path / "state"), save=tmp_path / "model")
    whole = file.read_bytes()
    with pytest.raises(ValueError, match=r"a job with lr = 0\.01, not 0\.1"):
        jobs.classify(checkpoint=file, lr=0.1)
    with pytest.raises(ValueError, match="a job with other data"):
        tasks.classify(block_graph(60, 0.7), runs=2, epochs=6, K=3, checkpoint=file)
    named = block_graph(60, 0.8).update({"class_names": ["a", "b", "c"]})
    with pytest.raises(ValueError, match="a job with classes = 2, not 3"):
        tasks.classify(named, runs=2, epochs=6, K=3, checkpoint=file)
    with pytest.raises(ValueError, match="a job with another command"):
        jobs.operator(checkpoint=file)
    with pytest.raises(ValueError, match="not a tgx checkpoint"):
        jobs.classify(checkpoint=tmp_path / "model")
    with pytest.raises(ValueError, match="is a checkpoint, not a tgx model"):
        models.load(file)
    assert file.read_bytes() == whole

    with safe_open(file, "pt") as opened:
        save_file(load_file(file), tmp_path / "newer", opened.metadata() | {"format_version": "99"})
    with pytest.raises(ValueError, match="upgrade tgx"):
        jobs.classify(checkpoint=tmp_path / "newer")
    for content in b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jobs.classify(checkpoint=file)
