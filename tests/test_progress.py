import os
import sys
from itertools import count

from tgx import _progress
from tgx._progress import SHARE, progress_bar


def test_a_log_gets_whole_lines_that_grow_rarer(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(_progress, "monotonic", lambda: clock[0])
    with progress_bar(
        shown=True, desc="training", total=1, bar_format=SHARE, mininterval=0, miniters=0
    ) as bar:
        for clock[0] in range(1, 601):
            bar.update(1 / 601)
    out, log = capsys.readouterr()
    assert (out, "\r" in log, log.isascii()) == ("", False, True)
    assert log.startswith("tgx: training   2% ")
    assert 10 < len(log.splitlines()) < 25


def test_a_job_outlives_the_reader_of_its_log(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    monkeypatch.setattr(_progress, "monotonic", count(step=1000).__next__)
    with open(writing, "w") as log:
        monkeypatch.setattr(sys, "stderr", log)
        assert list(progress_bar(range(3), shown=True, mininterval=0)) == [0, 1, 2]


def test_a_short_or_silenced_job_logs_nothing(capsys, monkeypatch):
    assert list(progress_bar(range(3), shown=True)) == [0, 1, 2]
    monkeypatch.setattr(_progress, "monotonic", count(step=1000).__next__)
    assert list(progress_bar(range(3), shown=False, mininterval=0)) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")
