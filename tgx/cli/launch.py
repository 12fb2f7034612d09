"""Commands under torchrun, which tells each process its rank through the environment."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from datetime import timedelta

from tgx._progress import tell
from tgx.cli.command import Command, Report, Training

TIMEOUT = timedelta(hours=1)  # of a collective call: the others may wait while rank 0 generates data
GRACE_SECONDS = 5.0


def rank_count() -> int:
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def leads() -> bool:
    return rank_count() == 1 or os.environ["RANK"] == "0"


@contextmanager
def deferring_to_rank_0() -> Iterator[None]:
    """Silence the other ranks, and let one of them report a fault only if it is the only one to have it."""
    if leads():
        yield
        return
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (Exception, SystemExit) as error:
        if getattr(error, "code", 1):
            time.sleep(GRACE_SECONDS)  # if rank 0 fails as well, torchrun ends this process meanwhile
        raise


def run(command: Command) -> Report:
    """A training command runs in a process group: on NCCL with a GPU a rank, and on Gloo on the CPU."""
    if isinstance(command, Training) and command.checkpoint and command.checkpoint.is_file():
        tell(f"going on from {command.checkpoint}")
    if rank_count() == 1 or not command.trains:
        return command.run()
    import torch
    import torch.distributed as dist

    from tgx.tasks.runtime import choose_device

    device = choose_device(command.device)
    if device.type == "cuda":
        if device.index is not None:
            raise ValueError(f"each rank takes a GPU of its own: give --device cuda, not {device}")
        torch.cuda.set_device(device := choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
    report = replace(command, device=str(device)).run()
    dist.barrier()  # rank 0 may still be writing
    dist.destroy_process_group()
    return report
