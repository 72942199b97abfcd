"""A site's differential privacy in one run: its plan, the noise on whole updates, and payment for each release."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np

from fedward.compression.codecs import UNCOMPRESSED, decompress, uncompressed
from fedward.messages import Spending, Train, Trained, decode_message, encode_message
from fedward.privacy.noise import clipped, with_noise
from fedward.privacy.plan import PrivacyPlan, plan_privacy
from fedward.site.guard import Guard
from fedward.storage import load_arrays, save_arrays
from fedward.update import Shapes


class Protection:
    def __init__(self, guard: Guard, plan: PrivacyPlan, folder: Path) -> None:
        self._guard, self.plan, self._last = guard, plan, folder / "released.safetensors"

    @classmethod
    def planned(cls, guard: Guard, folder: Path, units: int, counts_are_public: bool) -> Self:
        """The noise is calibrated once for a run, even if the dataset grows while it lasts."""
        if not (path := folder / "plan.safetensors").exists():
            # The noise shows the number that it was calibrated for.
            save_arrays(path, {}, {"units": units if counts_are_public else 2 ** round(np.log2(units))})
        return cls(guard, plan_privacy(guard.study, load_arrays(path)[1]["units"]), folder)

    def require_room(self) -> None:
        self._guard.require_room(self.plan)

    @property
    def begun(self) -> bool:
        return self._last.exists()

    def earlier_reply(self, task: Train) -> Trained | None:
        """A server that has lost a round asks for it again, and gets what was already paid for."""
        if not self.begun:
            return None
        arrays, notes = load_arrays(self._last)
        if notes["task"] != _name_of(task):
            return None
        reply = decode_message(arrays["reply"].tobytes())
        assert isinstance(reply, Trained)
        return reply

    def noised(self, reply: Trained, shapes: Shapes) -> Trained:
        if self.plan.privacy.in_training:
            return reply
        delta = clipped(decompress(UNCOMPRESSED, reply.payload, shapes), self.plan.privacy.clip)
        return reply._replace(payload=uncompressed(with_noise(delta, self.plan.deviation)))

    def pay_for(self, task: Train, reply: Trained) -> Trained:
        """Kept before it is paid for, so that no crash can leave a release paid for and lost."""
        kept = {"reply": np.frombuffer(encode_message(reply), np.uint8)}
        save_arrays(self._last, kept, {"task": _name_of(task)})
        releases = self._guard.charge(self.plan, hashlib.sha256(reply.payload).hexdigest())
        return reply._replace(spending=Spending(self.plan.epsilon_after(releases), self.plan.release.noise))


def _name_of(task: Train) -> str:
    return f"{task.ticket} {task.model.digest.hex()}"
