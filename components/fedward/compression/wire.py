"""Typed tuples as MessagePack. Unpacking builds only numbers, text, bytes and tuples, and checks each type."""

from functools import cache
from typing import Any, TypeVar

import msgpack
import numpy as np
from pydantic import ConfigDict, TypeAdapter

from fedward.errors import PayloadError
from fedward.update import Array

T = TypeVar("T")


def pack(fields: tuple[Any, ...], prefix: bytes = b"") -> bytes:
    packer = msgpack.Packer(use_single_float=True, autoreset=False)
    packer.pack(fields)
    return prefix + packer.getbuffer()


def unpack(content: bytes | memoryview, expected: type[T]) -> T:
    try:
        return _adapter(expected).validate_python(msgpack.unpackb(content, use_list=False, max_map_len=0))  # type: ignore[arg-type]
    except (ValueError, TypeError, msgpack.UnpackException):
        raise PayloadError("its fields are not those of the wire format") from None


def read_array(content: bytes, dtype: str, count: int) -> Array:
    """A read-only view of exactly `count` numbers."""
    require(len(content) == count * np.dtype(dtype).itemsize)
    return np.frombuffer(content, dtype)


def require(fits: object) -> None:
    if not fits:
        raise PayloadError("its sizes do not fit the model")


# Building an adapter takes 1.5 ms and using it 5 µs. The cache holds types, and nothing of a run.
@cache
def _adapter(expected: type) -> TypeAdapter[Any]:
    return TypeAdapter(expected, config=ConfigDict(allow_inf_nan=False))
