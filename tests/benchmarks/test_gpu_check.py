import pytest
import torch

from benchmarks.gpu_check import Stage, main, report_of, run_stage


@pytest.mark.parametrize(
    ("code", "seconds", "verdict"),
    [
        ("print('{\"error\": 0.1}')", 60, "passed"),
        ("print('{\"error\": 0.9}')", 60, "FAILED"),
        ("print('{\"error\": 0.1}'); exit(1)", 60, "FAILED"),
        ("print('{\"error\": 0.1}'); import time; time.sleep(60)", 2, "OUT OF TIME"),
    ],
)
def test_the_report_has_each_stages_verdict_and_output(code, seconds, verdict):
    outcome = run_stage(Stage("Job", ["-c", code], lambda result: result["error"] < 0.5), seconds)
    report = report_of("Heading", [outcome])
    assert f"| Job | {verdict} |" in report
    assert '{"error": 0.' in report


def test_without_a_gpu_it_fails_and_writes_no_report(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="no CUDA device"):
        main(tmp_path / "report")
    assert not (tmp_path / "report").exists()
