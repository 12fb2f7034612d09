"""Find and load the library that ``pip install`` has built, for the best instruction set of this CPU."""

import ctypes
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from tgx._internals import torch_library

INSTRUCTION_SETS = {"AVX512": ["avx512", "avx2", "baseline"], "AVX2": ["avx2", "baseline"]}
REBUILD = "run pip install again, with GCC or Clang on the path"


class Engine(NamedTuple):
    """``fault`` says why there is no ``library``."""

    library: ctypes.CDLL | None
    instruction_set: str | None = None
    fault: str | None = None


@cache
def find_engine() -> Engine:
    if usable := usable_libraries():
        try:
            return load(usable[0])
        except OSError as error:
            return Engine(None, fault=f"its compiled engine does not load ({error}); {REBUILD}")
    cause = (
        "its C++ has changed since it was built" if _folders() else "it was installed with no C++ compiler"
    )
    return Engine(None, fault=f"{cause}; {REBUILD}")


def usable_libraries() -> list[Path]:
    """Those built from today's sources that this CPU can run, from the fastest."""
    sources = (path for kind in ("cpp", "h") for path in Path(__file__).parents[1].glob(f"*/*.{kind}"))
    hashes = sorted(sha256(path.read_bytes()).hexdigest() for path in sources)
    version = sha256(";".join(hashes).encode()).hexdigest()[:12]  # as in CMakeLists.txt
    names = INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), ["baseline"])
    paths = (Path(folder, f"{name}-{version}.so") for name in names for folder in _folders())
    return [path for path in paths if path.is_file()]


def load(path: Path) -> Engine:
    library, own = ctypes.CDLL(str(path)), torch_library()
    library.tgx_fault.restype = ctypes.c_char_p
    # The first is there from torch 2.10 on. With neither, the engine runs on one thread.
    library.tgx_use_threads(*(getattr(own, name, None) for name in ("torch_parallel_for", "GOMP_parallel")))
    return Engine(library, path.name.partition("-")[0])


def _folders() -> list[str]:
    """A package of its own, so that it is found from inside a checkout too."""
    spec = find_spec("_tgx_engine")
    return list(spec.submodule_search_locations or ()) if spec else []
