"""The last stage before an update leaves: compression or secure aggregation, with the residual kept at the site."""

import zlib
from dataclasses import dataclass

import numpy as np

from fedward.compression.adaptive import LARGE_MODEL
from fedward.compression.batch_norm import crowd_out, round_statistics
from fedward.compression.codec import Context
from fedward.compression.codecs import UNCOMPRESSED, decompress
from fedward.compression.feedback import compress_with_feedback
from fedward.compression.lossless import pack_exactly, unpack_exactly
from fedward.site.secure_aggregation import SecureAggregation
from fedward.site.state import RunState
from fedward.study import Study
from fedward.wire.messages import Train, Trained
from fedward.wire.update import Layout, Update, Vector

_RETAINED = np.float32(0.7)
"""Of a large model's residual. Most of it is noise that no allowance would catch up with, and hides newer updates."""


@dataclass(frozen=True)
class Uplink:
    """Compresses the reply to one task."""

    study: Study
    site: str
    layout: Layout
    state: RunState
    task: Train
    secure: SecureAggregation

    def compress(self, reply: Trained) -> Trained:
        link, summed = self.study.compression.uplink, self.study.privacy.secure_aggregation
        if link.codec == "none" and not summed:
            return reply
        delta, residual = decompress(UNCOMPRESSED, reply.payload, self.layout.shapes), _residual(self.state)
        if summed:
            buffers = unpack_exactly(reply.buffers, self.layout.buffers)
            owed = Update(delta if residual is None else delta + residual, buffers)
            return reply._replace(payload=self.secure.encode(self.task, owed, self.layout, self._keep), buffers=b"")
        random = np.random.default_rng([self.study.seed, zlib.crc32(self.site.encode()), self.task.update_id, 1])
        context = Context(self.layout.shapes, random, self.task.allowance)
        compressed = compress_with_feedback(link, delta, residual, context)
        self._keep(compressed.residual)
        if crowd_out(link, self.layout, self.task.allowance):
            buffers = round_statistics(unpack_exactly(reply.buffers, self.layout.buffers), self.layout)
            reply = reply._replace(buffers=pack_exactly(buffers))
        return reply._replace(payload=compressed.payload)

    def _keep(self, residual: Vector | None) -> None:
        link = self.study.compression.uplink
        if link.error_feedback and residual is not None:
            fades = (link.codec == "adaptive" or link.projects) and self.layout.size >= LARGE_MODEL
            self.state.propose(
                self.task.update_id, "residual", {"residual": residual * _RETAINED if fades else residual}
            )


def look_ahead(study: Study, state: RunState) -> Vector | np.float32:
    """Starting part of the way along what is still unsent keeps a site from finding the same step again."""
    share = np.float32(study.compression.uplink.look_ahead or 0)
    residual = _residual(state) if share else None
    return np.float32(0) if residual is None else share * residual


def _residual(state: RunState) -> Vector | None:
    saved = state.recall("residual")
    return saved[0]["residual"] if saved else None
