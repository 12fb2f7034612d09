"""Call a compiled kernel. It checks every tensor's dtype and size, and every index, before using them."""

import struct
from typing import Any

import torch
from torch import Tensor

from tgx._ops.engine import library

MAX_INDEX = 2**31 - 1
_DTYPES = {torch.float32: 1, torch.float64: 2, torch.int32: 3, torch.int64: 4}
_OUT_OF_MEMORY = -2


def call(name: str, dtype: torch.dtype, *arguments: Any) -> int:
    """Run ``tgx_NAME`` in float32 or float64, without the GIL.

    The arguments are tensors, ints, floats and None. Tensors that the kernel writes must be contiguous.
    """
    words: list[Any] = [0, torch.get_num_threads(), _DTYPES[dtype]]
    copies = []
    for each in arguments:
        kind = type(each)  # quicker than isinstance, which a tensor's metaclass slows down
        if kind is int or kind is bool:
            words.append(each)
        elif each is None:
            words += 0, 0, 0
        elif kind is float:
            words += struct.unpack("q", struct.pack("d", each))
        elif not each.is_cpu:
            raise RuntimeError(f"expected all tensors on the CPU, but one is on {each.device}")
        else:
            if not each.is_contiguous():
                copies.append(each := each.contiguous())
            words += each.data_ptr(), each.numel(), _DTYPES.get(each.dtype, -1)
    words[0] = len(words)
    engine: Any = library.find_engine().library
    result = getattr(engine, f"tgx_{name}")(struct.pack(f"{len(words)}q", *words))
    if result == _OUT_OF_MEMORY:
        raise MemoryError(f"tgx's kernel {name!r} ran out of memory")
    if result < 0:
        raise ValueError(f"tgx's kernel {name!r} got faulty input: {engine.tgx_fault().decode()}")
    return result


def narrow(index: Tensor) -> Tensor:
    """Node numbers as 32-bit integers. One that does not fit stays out of range."""
    return index if index.dtype == torch.int32 else index.clamp(-1, MAX_INDEX).int()
