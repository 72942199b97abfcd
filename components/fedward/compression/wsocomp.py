"""`wsocomp` (FedWSOComp): for each tensor, top-z, then k-means, then Huffman coding. Biased.

Soft top-z raises small magnitudes to the threshold; hard top-z sets them to zero.
"""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedward.compression.codec import Context
from fedward.compression.kmeans import find_centres, nearest_centre
from fedward.compression.lossless import inflate
from fedward.compression.topk import share_of, threshold_of
from fedward.compression.wire import read_array, require, unpack
from fedward.update import Array, Shapes, Vector, size_of, split


class Fields(NamedTuple):
    codebooks: tuple[bytes, ...]
    """For each tensor its centres or, without clustering, the threshold and then the untouched values."""
    symbols: bytes
    """A centre's number or, without clustering, two bit maps for each tensor: untouched, then negative."""


@dataclass(frozen=True)
class WsoComp:
    clusters: int
    fraction: float
    sparsify: str

    def encode(self, values: Vector, context: Context) -> Fields:
        huffman = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
        codebooks, stream = [], []
        for tensor, shape in zip(split(values, context.shapes), context.shapes, strict=True):
            sparsified = self.sparsify != "none" and len(shape) > 1 and tensor.size
            threshold = threshold_of(tensor, share_of(tensor.size, self.fraction)) if sparsified else np.float32(0)
            codebook, symbols = (self._cluster if self.clusters else self._flag)(tensor, threshold)
            codebooks.append(codebook.astype("<f4").tobytes())
            stream.append(huffman.compress(symbols.data))
        return Fields(tuple(codebooks), b"".join([*stream, huffman.flush()]))

    def decode(self, content: memoryview, shapes: Shapes) -> Vector:
        fields = unpack(content, Fields)
        require(len(fields.codebooks) == len(shapes))
        lengths = shapes if self.clusters else [(2 * -(-math.prod(shape) // 8),) for shape in shapes]
        symbols = np.frombuffer(inflate(fields.symbols, size_of(lengths)), np.uint8)
        values = np.empty(size_of(shapes), np.float32)
        for tensor, own, packed in zip(split(values, shapes), split(symbols, lengths), fields.codebooks, strict=True):
            codebook = read_array(packed, "<f4", len(packed) // 4)
            if self.clusters:
                require(not own.size or own.max() < codebook.size)
                tensor[:] = codebook[own]
            else:
                self._unflag(own, codebook, tensor)
        return values

    def _cluster(self, tensor: Vector, threshold: np.float32) -> tuple[Vector, Array]:
        if not tensor.size:
            return tensor, np.empty(0, np.uint8)
        if self.sparsify == "soft":
            tensor = np.maximum(np.abs(tensor), threshold) * np.sign(tensor)
        elif self.sparsify == "hard":
            tensor = tensor * (np.abs(tensor) >= threshold)
        centres = find_centres(tensor, self.clusters)
        if self.sparsify == "hard" and threshold and not tensor.all():
            centres[np.abs(centres).argmin()] = 0
        return centres, nearest_centre(tensor, centres)

    def _flag(self, tensor: Vector, threshold: np.float32) -> tuple[Vector, Array]:
        untouched = np.abs(tensor) >= threshold
        soft = self.sparsify == "soft"
        if soft:
            untouched |= tensor == 0
        negative = (tensor < 0) & ~untouched & soft
        codebook = np.concatenate([[threshold * soft], tensor.compress(untouched)], dtype=np.float32)
        return codebook, np.concatenate([np.packbits(untouched), np.packbits(negative)])

    @staticmethod
    def _unflag(flags: Array, codebook: Vector, tensor: Vector) -> None:
        untouched, negative = (np.unpackbits(half, count=tensor.size) for half in np.split(flags, 2))
        require(codebook.size == 1 + np.count_nonzero(untouched))
        tensor[:] = np.subtract(1, 2 * negative, dtype=np.float32) * codebook[0]
        tensor[np.flatnonzero(untouched.view(bool))] = codebook[1:]
