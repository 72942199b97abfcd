"""The sums of a fit that takes many steps. Sites pay for each and give no other in its place, so each is kept."""

import math
import shutil
from collections.abc import Callable
from typing import Any

from fedward.privacy.accounting import epsilon_of
from fedward.privacy.plan import FINGERPRINT, PROBE, as_steps, plan_statistics
from fedward.privacy.shared_noise import margin_of
from fedward.probe.private import Noised
from fedward.server.queries import Pooled, Pooling
from fedward.storage.files import load_arrays, save_arrays

SUMS_FOLDER = "sums"
"""A resumed run finds here the sums of a fit that was under way."""


class StoredSums:
    def __init__(self, pooling: Pooling) -> None:
        self._pooling, self._session, self._folder = pooling, pooling.session, pooling.session.folder / SUMS_FOLDER
        self.sites: set[str] = set()
        """These gave a part of a sum."""

    def get(self, stage: int, ask: Callable[[], Pooled]) -> Noised:
        if not (file := self._folder / f"{stage}.safetensors").exists():
            pooled = ask()
            save_arrays(file, {"values": pooled.values}, {"noise": pooled.noise, "sites": pooled.sites})
            self._session.record()
        arrays, notes = load_arrays(file)
        self.sites.update(notes["sites"])
        return Noised(arrays["values"], notes["noise"])

    def for_ledger(self) -> dict[str, Any]:
        """Returns the sites and, where they shared the noise, the ε that one site's own share gives."""
        study = self._session.study
        if study.privacy.noise == "own":
            return {"sites": sorted(self.sites)}
        # Folds and baselines only divide these shares, so the whole is the same or, with `local`, a little less.
        honest = margin_of(study, len(self._pooling.secure_sums.sites)).honest
        planned = plan_statistics(study, study.privacy.scores == "noised")
        alone = [
            noise / math.sqrt(honest if name.startswith((PROBE, FINGERPRINT)) else 1) for name, noise in planned.items()
        ]
        return {"sites": sorted(self.sites), "own_epsilon": epsilon_of(as_steps(alone), study.privacy.delta)}

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
