"""The last stage before an update leaves: compression, with its residual kept at the site."""

import zlib
from dataclasses import dataclass

import numpy as np

from fedward.compression.codec import Context
from fedward.compression.codecs import UNCOMPRESSED, decompress
from fedward.compression.feedback import compress_with_feedback
from fedward.messages import Train, Trained
from fedward.site.state import RunState
from fedward.study import Study
from fedward.update import Shapes, Vector


@dataclass(frozen=True)
class Uplink:
    """Compresses the reply to one task."""

    study: Study
    site: str
    shapes: Shapes
    state: RunState
    task: Train

    def compress(self, reply: Trained) -> Trained:
        link = self.study.compression.uplink
        if link.codec == "none":
            return reply
        random = np.random.default_rng([self.study.seed, zlib.crc32(self.site.encode()), self.task.ticket, 1])
        delta = decompress(UNCOMPRESSED, reply.payload, self.shapes)
        context = Context(self.shapes, random, self.task.allowance)
        compressed = compress_with_feedback(link, delta, _residual(self.state), context)
        if compressed.residual is not None:
            self.state.propose(self.task.ticket, "residual", {"residual": compressed.residual})
        return reply._replace(payload=compressed.payload)


def look_ahead(study: Study, state: RunState) -> Vector | np.float32:
    """Starting part of the way along what is still unsent keeps a site from finding the same step again."""
    share = np.float32(study.compression.uplink.look_ahead or 0)
    residual = _residual(state) if share else None
    return np.float32(0) if residual is None else share * residual


def _residual(state: RunState) -> Vector | None:
    saved = state.recall("residual")
    return saved[0]["residual"] if saved else None
