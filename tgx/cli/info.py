import platform
from dataclasses import dataclass
from importlib.metadata import version

from tgx import __version__
from tgx.cli.command import Command, Report


@dataclass(frozen=True, kw_only=True)
class Info(Command):
    """Print the versions, and which kernels run on the CPU and on a GPU."""

    def run(self) -> Report:
        import torch

        from tgx._ops.dispatch import describe_gpu
        from tgx._ops.engine.library import find_engine

        cpu, (gpu, gpu_note), threads = find_engine(), describe_gpu(), torch.get_num_threads()
        engine = "reference" if cpu.library is None else "compiled"
        others = {"python": platform.python_version(), "torch": str(torch.__version__)}
        others["torch_geometric"] = version("torch-geometric")
        lines = [
            f"tgx {__version__}, with " + ", ".join(f"{name} {number}" for name, number in others.items()),
            f"CPU engine: {engine} ({cpu.fault or cpu.instruction_set})",
            f"Threads: {threads}",
            f"GPU engine: {gpu or 'none'} ({gpu_note})",
        ]
        values = {"cpu_engine": engine, "instruction_set": cpu.instruction_set, "cpu_note": cpu.fault}
        values |= {"gpu_engine": gpu, "gpu_note": gpu_note}
        return Report(lines, {"version": __version__, **others, "threads": threads, **values})
