import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tgx import models
from tgx.datasets.nodes.generated import block_graph

TGX = [sys.executable, "-m", "tgx"]


@pytest.fixture
def fields(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 16))
    np.savez(tmp_path / "fields.npz", x=x, y=np.tanh(x))
    return "operator train --data fields.npz --device cpu --rank 2 --depth 1 --boundary periodic"


def start_training(folder, fields):
    def hear_signals():  # which a background shell ignores
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    job = subprocess.Popen(
        [*TGX, *f"{fields} --checkpoint state --checkpoint-seconds 0".split()],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=hear_signals,
    )
    while job.poll() is None and not (folder / "state").exists():
        time.sleep(0.01)
    return job


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, -signal.SIGHUP)])
def test_the_work_is_kept_when_the_reader_of_the_log_has_ended_too(tmp_path, fields, number, status):
    job = start_training(tmp_path, fields)
    job.stderr.close()
    job.send_signal(number)
    assert job.wait(120) == status
    assert isinstance(models.load(*tmp_path.glob("operator-*.safetensors")), models.MNN)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_keeps_the_work_and_sets_the_status(tmp_path, fields, number, status):
    job = start_training(tmp_path, fields)
    job.send_signal(number)
    errors = job.communicate(timeout=120)[1]
    (model,) = tmp_path.glob("operator-*.safetensors")
    assert (job.returncode, model.name in errors, "Traceback" in errors) == (status, True, False)
    assert isinstance(models.load(model), models.MNN)
    assert sorted(os.listdir(tmp_path)) == ["fields.npz", model.name, "state"]


def test_without_out_each_run_writes_a_new_name(run, fields):
    names = [json.loads(run(f"{fields} --steps 2 --json")[1])["out"] for _ in range(2)]
    assert len({name for name in names if isinstance(models.load(name), models.MNN)}) == 2


def test_output_that_cannot_hold_a_letter_still_ends_well(tmp_path):
    np.savez(tmp_path / "graph.npz", **block_graph(60, 0.8).to_dict())
    line = "classify --graph graph.npz --device cpu --epochs 2 --save модель"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    job = subprocess.run(
        [*TGX, *line.split()], cwd=tmp_path, env=environment, capture_output=True, check=True
    )
    assert rb"Wrote the model to \u043c" in job.stdout
