"""A site's update, checked, and then held in its compressed form until it is needed."""

import tempfile
import weakref
from pathlib import Path

from fedward.compression.codecs import decompress
from fedward.compression.lossless import unpack_exactly
from fedward.messages import Train, Trained
from fedward.study.compression import Link
from fedward.update import Layout, Update, Vector

_IN_MEMORY = 1 << 20
_MOST_DECODED = 4
_DECODED: "weakref.WeakKeyDictionary[Received, Vector]" = weakref.WeakKeyDictionary()
"""An update is read three more times. A few are spared decoding for that, which keeps memory to a few models."""


class Report:
    """What a site says of an update, all of which the server sees even under masks."""

    def __init__(self, site: str, task: Train, reply: Trained) -> None:
        self.site, self.ticket, self.version = site, task.ticket, task.model.version
        self.loss, self.quality, self.error_without = reply.loss, reply.quality, reply.error_without


class Received(Report):
    def __init__(self, site: str, task: Train, reply: Trained, link: Link, layout: Layout, folder: Path) -> None:
        """Raises `PayloadError` for an update that must not touch the model."""
        super().__init__(site, task, reply)
        self._link, self._shapes = link, layout.shapes
        self.buffers = unpack_exactly(reply.buffers, layout.buffers)
        layout.validate(Update(delta := decompress(link, reply.payload, self._shapes), self.buffers))
        if len(_DECODED) < _MOST_DECODED:
            delta.flags.writeable = False
            _DECODED[self] = delta
        # Large payloads wait on disk, so the server's memory does not grow with the number of sites.
        self._payload = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._payload.close)
        self._payload.write(reply.payload)

    def delta(self) -> Vector:
        if self in _DECODED:
            return _DECODED[self]
        self._payload.seek(0)
        return decompress(self._link, self._payload.read(), self._shapes)
