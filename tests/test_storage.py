import errno
import os
import signal
import stat
import threading
from pathlib import Path

import pytest

from tests.ranks import PROCESSES
from tgx._storage import drafted, locked, unused_name, write_atomically


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("kept", [0o600, 0o640, 0o664])
def test_a_file_keeps_its_mode_and_its_draft_is_private(tmp_path, kept):
    write_atomically(file := tmp_path / "model", b"old")
    assert mode(file) == 0o644
    file.chmod(kept)
    with drafted(file) as draft:
        draft.write_bytes(b"new")
        assert mode(draft) == 0o600
    assert (mode(file), file.read_bytes(), os.listdir(tmp_path)) == (kept, b"new", ["model"])


def test_a_private_file_is_its_owners_alone(tmp_path):
    write_atomically(tmp_path / "cache", b"", private=True)
    assert mode(tmp_path / "cache") == 0o600


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(file := tmp_path / "model", b"old")
    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(OSError, match="No space left") as error:
        write_atomically(file, b"new")
    assert (error.value.filename, file.read_bytes(), os.listdir(tmp_path)) == (str(file), b"old", ["model"])


def die_while_writing(file):
    with drafted(file) as draft:
        draft.write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)


def test_the_next_write_clears_a_killed_writers_draft_but_no_live_one(tmp_path):
    (process := PROCESSES.Process(target=die_while_writing, args=[tmp_path / "killed"])).start()
    process.join()
    assert len(list(tmp_path.glob(".tgx-*.tmp"))) == 1
    with drafted(tmp_path / "slow") as draft:
        draft.write_bytes(b"whole")
        write_atomically(tmp_path / "quick", b"")
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "slow").read_bytes()) == (["quick", "slow"], b"whole")


def test_a_crowded_folder_is_not_listed_for_every_write(tmp_path, monkeypatch):
    for number in range(2000):
        (tmp_path / str(number)).touch()
    listdir, listed = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    for _ in range(30):
        write_atomically(tmp_path / "mesh", b"")
    assert len(listed) == 3


def test_a_second_job_is_refused_or_waits(tmp_path):
    file, order = tmp_path / "state", []

    def wait_for_it():
        with locked(file, wait=True):
            order.append("second")

    with locked(file, wait=False):
        with pytest.raises(BlockingIOError, match=r"another job is using .*state"), locked(file, wait=False):
            pass
        (second := threading.Thread(target=wait_for_it)).start()
        second.join(0.3)
        order.append("first")
    second.join()
    assert (order, os.listdir(tmp_path)) == (["first", "second"], [])


def test_an_unused_name_counts_up(tmp_path):
    for expected in "a.b.c", "a.b-2.c", "a.b-3.c":
        (name := unused_name(tmp_path / "a.b.c")).touch()
        assert name.name == expected
