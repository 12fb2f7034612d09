"""BernNet on two generated graphs that call for opposite filters."""

from dataclasses import dataclass
from pathlib import Path

from tgx._ops.devices import cpu_by_default
from tgx._storage import StrPath
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.nodes import outputs
from tgx.tasks.nodes.classification import classify
from tgx.tasks.nodes.results import Classification
from tgx.tasks.outputs import check_outputs
from tgx.tasks.runtime import Device, check_seed, choose_device

NUM_NODES = 1000
EPOCHS = 300


@dataclass(frozen=True, kw_only=True)
class Demonstration:
    """What ``demo`` returns.

    Attributes:
        figure: The path of the picture.
        agree, differ: The results on the graphs whose neighbours agree and differ.
    """

    figure: Path
    agree: Classification
    differ: Classification


@cpu_by_default
def demo(
    *, out: StrPath = "tgx-demo", seed: int = 0, device: Device = None, progress: bool = True
) -> Demonstration:
    """Learn a low-pass and a high-pass filter, and draw them in ``out/filters.png``."""
    check_seed(seed)
    device = choose_device(device)
    figure = Path(out, "filters.png")
    if not figure.parent.exists():
        figure.parent.mkdir(parents=True)
    check_outputs([figure])
    agree, differ = (
        classify(
            block_graph(NUM_NODES, homophily, seed),
            seed=seed,
            device=device,
            progress=progress,
            epochs=EPOCHS,
        )
        for homophily in (0.95, 0.05)
    )
    filters = {
        f"neighbours agree: low-pass (accuracy {agree.accuracy:.0%})": agree.model,
        f"neighbours differ: high-pass (accuracy {differ.accuracy:.0%})": differ.model,
    }
    outputs.write_responses(figure, filters, "The filters that BernNet learned, from an all-pass start")
    return Demonstration(figure=figure, agree=agree, differ=differ)
