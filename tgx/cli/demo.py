from dataclasses import dataclass
from pathlib import Path

from tgx import tasks
from tgx.cli.command import Command, Report


@dataclass(frozen=True, kw_only=True)
class Demo(Command):
    """Train BernNet on two generated graphs, and draw the filters that it learns. Needs no download."""

    out: Path = Path("tgx-demo")
    """Folder for the figure."""

    def run(self) -> Report:
        result = tasks.demo(out=self.out, seed=self.seed, device=self.device)
        accuracy = {"agree": result.agree.accuracy, "differ": result.differ.accuracy}
        lines = [f"Neighbours {kind}: test accuracy {score:.1%}" for kind, score in accuracy.items()]
        values = {"accuracy": accuracy, "figure": str(result.figure)}
        return Report([*lines, f"Drew the learned filters in {result.figure}"], values)
