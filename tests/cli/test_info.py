import json

import torch

import tgx
from tgx._ops.dispatch import choose_path


def test_info_names_the_engines_in_use(run):
    status, out, _ = run("info --json")
    report = json.loads(out)
    assert (status, report["version"], report["threads"]) == (0, tgx.__version__, torch.get_num_threads())
    is_compiled = choose_path(torch.device("cpu")) == "cpu"
    assert report["cpu_engine"] == ("compiled" if is_compiled else "reference")
    assert (report["instruction_set"] in ("baseline", "avx2", "avx512")) == is_compiled
    assert (report["gpu_engine"] is not None) == torch.cuda.is_available()


def test_version(run):
    assert run("--version") == (0, f"tgx {tgx.__version__}\n", "")
