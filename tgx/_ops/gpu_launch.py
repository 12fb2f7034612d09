"""Launching a Triton kernel, in the configuration that was quickest the first time."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from tgx._ops.dispatch import is_capturing
from tgx._ops.gpu_kernels import PIECE

LOAD_BYTES = 16  # the most that a thread loads at once
MIN_SIDE = 16  # of a tl.dot
FEWEST_CUT_ENTRIES = 1 << 15  # in a smaller graph, no hub is worth another launch


def count_pieces(entries: int) -> int:
    return entries // PIECE.value if entries >= FEWEST_CUT_ENTRIES else 0


def terms_at_once(dtype: torch.dtype) -> int:
    """The least inner side of ``_add_product``."""
    return 4 if dtype == torch.float64 else MIN_SIDE


class Launcher:
    """Tunes once for each set of constants and dtypes, so no size of a graph tunes or compiles again.

    ``choices`` are keywords that leave the grid alone. They may change the order of a sum, so deterministic
    mode keeps to the first. ``overwrites`` names the arguments that the kernel both reads and writes.
    """

    def __init__(
        self, kernel: Any, *choices: dict[str, int], overwrites: Sequence[str] = (), registers: int = 255
    ) -> None:
        # Left to itself, ptxas saves registers by spilling, or by waiting for one load before the next.
        limit = {} if torch.version.hip else {"maxnreg": registers}
        self.kernel, self.choices = kernel, [choice | limit for choice in choices or [{"num_warps": 4}]]
        self._overwrites = {name: kernel.arg_names.index(name) for name in overwrites}
        self._chosen: dict[tuple[Any, ...], dict[str, Any]] = {}

    def __call__(self, grid: tuple[int, ...], *arguments: Any, tune: bool = True, **constants: Any) -> None:
        """The first argument is a tensor. Without ``tune``, the launch takes the first choice."""
        first, choice = arguments[0], self.choices[0]
        constants["enable_fp_fusion"] = True  # Triton 3.9 warns unless told
        with torch.cuda.device_of(first):
            if tune and len(self.choices) > 1 and _may_tune(first):
                key = *(getattr(each, "dtype", None) for each in arguments), *constants.values()
                if key not in self._chosen and not is_capturing(first):
                    self._chosen[key] = self._tune(grid, arguments, constants)
                    return
                choice = self._chosen.get(key, choice)
            self.kernel[grid](*arguments, **constants, **choice)

    def _tune(self, grid: tuple[int, ...], arguments: Sequence[Any], constants: dict[str, Any]) -> Any:
        """Time the choices, launch the best, and return it."""
        configs = []
        for choice in self.choices:
            options = {name: value for name, value in choice.items() if not name.isupper()}
            configs.append(triton.Config({name: choice[name] for name in choice.keys() - options}, **options))
        restored = [name for name, place in self._overwrites.items() if arguments[place] is not None]
        tuner = triton.autotune(configs, key=[], restore_value=restored)(self.kernel)
        tuner[grid](*arguments, **constants)
        return next(
            choice
            for choice, config in zip(self.choices, configs, strict=True)
            if config is tuner.best_config
        )


def _may_tune(tensor: Tensor) -> bool:
    return tensor.is_cuda and not torch.are_deterministic_algorithms_enabled()
