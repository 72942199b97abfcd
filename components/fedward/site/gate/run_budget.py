"""One private run's releases at a site. Each is stored, then paid for, and only then sent.

So no crash can leave a release paid for and lost, and a server that asks again gets the same noise at no cost.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from fedward.causes import Cause
from fedward.compression.codecs import uncompressed
from fedward.compression.lossless import pack_exactly
from fedward.data.cases import PARTS
from fedward.messages import Spending, Train, Trained, decode_message, encode_message
from fedward.privacy.accounting import Steps, epsilon_of
from fedward.privacy.noise import clipped, with_noise
from fedward.privacy.plan import COUNTS, PrivacyPlan, all_steps, as_steps, plan_privacy, plan_statistics
from fedward.privacy.statistics import noised_counts
from fedward.site.budget import UPDATE, Account
from fedward.site.database import open_database
from fedward.site.gate.admission import Scores
from fedward.site.image_index import index_images
from fedward.site.local_dataset import LocalDataset, units_of
from fedward.site.policy import Policy, RefusalError
from fedward.site.state import LAST_UPDATE_FILE, run_folder
from fedward.storage import load_arrays, save_arrays
from fedward.study import Study
from fedward.update import Array, Update, Weights


class RunBudget:
    def __init__(
        self, home: Path, run: str, study: Study, dataset: LocalDataset, began_with: Scores, runs: int = 1
    ) -> None:
        """`study` has the unit that this site's data really allows. `runs` counts its folds and baselines too."""
        self._home, self._run, self._folder = home, run, run_folder(home, run)
        self._study, self._dataset, self._format_1 = study, dataset, began_with is Scores.FORMAT_1
        # Sites that share their noise must all plan alike, so then a policy cannot add noised scores to the plan.
        noised = began_with is Scores.NOISED and (study.privacy.noise == "own" or study.privacy.scores == "noised")
        self.statistics = {} if self._format_1 else plan_statistics(study, noised, dataset.trains, runs)
        self._runs = runs
        self._parent: RunBudget | None = None
        self._last_update = self._folder / LAST_UPDATE_FILE
        self._whole: Sequence[Steps] = ()
        self._epsilon_of = lru_cache(maxsize=1)(epsilon_of)

    def of_subrun(self, run: str, study: Study, dataset: LocalDataset) -> "RunBudget":
        """For the same releases, with the same noise."""
        if self._runs == 1:
            raise RefusalError(Cause.STUDY_SPENT, f"Run {self._run} has left no ε for folds or baselines.")
        own = RunBudget(self._home, run, study, dataset, Scores.EXACT, self._runs)
        own.statistics, own._parent, own._epsilon_of = self.statistics, self, self._epsilon_of
        return own

    @cached_property
    def plan(self) -> PrivacyPlan:
        """The noise is calibrated once for a run, even if the dataset grows while it lasts."""
        units = 1.0
        if self._format_1:
            units = load_arrays(self._folder / "plan.safetensors")[1]["units"]
        elif self._study.privacy.in_training:
            if (counts := self.counts) is None:
                raise RefusalError(Cause.STUDY_SPENT, f"Run {self._run} has lost the count that it paid for.")
            # A count far below the truth would make every step too long.
            units = max(counts[0], self.statistics[COUNTS])
        if self._parent:
            return replace(self._parent.plan, expected_batch=units * self._parent.plan.release.rate)
        plan = plan_privacy(self._study, units, self.statistics, self._runs)
        self._whole = plan.whole
        return plan

    @cached_property
    def counts(self) -> list[int] | None:
        """The noised number of units in each part. A unit lies in one part, so all three cost no more than one."""

        def draw(noise: float) -> Array:
            parts = (self._dataset.parts.get(part, []) for part in PARTS)
            return noised_counts(np.array([len(units_of(self._study.privacy, cases)) for cases in parts]), noise)

        counts = self.release(COUNTS, "", draw)
        return None if counts is None else counts.tolist()

    def is_open(self, name: str, key: str) -> bool:
        """Whether the statistic is planned, and was not released for something else."""
        path = self._folder / "released" / f"{name}.safetensors"
        return name in self.statistics and (not path.exists() or load_arrays(path)[1]["key"] == key)

    def release(self, name: str, key: str, draw: Callable[[float], Array], own: float = 1.0) -> Array | None:
        """A planned statistic, which `draw` makes with the given noise, or with the share `own` of its variance.

        `key` says what it is of, such as a model.
        """
        if not self.is_open(name, key):
            return None
        path, noise = self._folder / "released" / f"{name}.safetensors", self.statistics[name]
        if not path.exists():
            self.begin()
            with self._account() as account:
                if name in account.kinds():
                    return None
            save_arrays(path, {"values": draw(noise)}, {"key": key, "id": secrets.token_hex(16)})
        arrays, notes = load_arrays(path)
        with self._account() as account:
            account.charge(name, notes["id"], self._study.privacy.unit, Steps(noise, 1.0, 1), 1, own)
        return arrays["values"]

    def require_room(self) -> None:
        """For one more update. Call it before training, so that the site wastes no time."""
        self.begin()
        plan = self.plan
        with self._account() as account:
            if UPDATE not in account.kinds():
                account.require_whole()
            account.require_room(UPDATE, plan.release, plan.releases)

    @property
    def has_trained(self) -> bool:
        return self._last_update.exists()

    def has_update(self, task: Train, model: Weights) -> bool:
        """For this very task. A server could find two models with one short digest, so the whole hash counts."""
        notes, whole = load_arrays(self._last_update)[1] if self.has_trained else {}, model.sha256().hex()
        return notes.get("task") == _name_of(task) and notes.get("model", whole) == whole

    def release_update(self, task: Train, model: Weights, update: Update | None) -> Trained:
        """Each use of the data gets an id of its own, since two can give the same payload."""
        if update is not None:
            delta, privacy = update.delta, self._study.privacy
            delta = delta if privacy.in_training else with_noise(clipped(delta, privacy.clip), self.plan.deviation)
            message = encode_message(Trained(uncompressed(delta), pack_exactly(update.buffers), None, None, None))
            notes = {"task": _name_of(task), "model": model.sha256().hex(), "id": secrets.token_hex(16)}
            save_arrays(self._last_update, {"reply": np.frombuffer(message, np.uint8)}, notes)
        arrays, notes = load_arrays(self._last_update)
        stored, plan = decode_message(arrays["reply"].tobytes()), self.plan
        assert isinstance(stored, Trained)
        release = notes.get("id") or hashlib.sha256(stored.payload).hexdigest()
        with self._account() as account:
            account.charge(UPDATE, release, self._study.privacy.unit, plan.release, plan.releases)
        return Trained(stored.payload, stored.buffers, None, None, None)

    def spending(self) -> Spending | None:
        with self._account() as account:
            kinds, spent = account.kinds(), account.spent() if self._runs > 1 else []
        if spent:
            noise = self.plan.release.noise if UPDATE in kinds else min(steps.noise for steps in spent)
            return Spending(epsilon_of(spent, self._study.privacy.delta), noise)
        if updates := kinds.pop(UPDATE, 0):
            return Spending(self.plan.epsilon_after(updates, kinds), self.plan.release.noise)
        noises = [self.statistics[name] for name in kinds]
        return Spending(epsilon_of(as_steps(noises), self._study.privacy.delta), min(noises)) if noises else None

    def begin(self) -> None:
        """A run begins only if all of it fits. Until its count is paid for, that is judged without its data's size."""
        if self._parent:
            return self._parent.begin()
        with self._account() as account:
            if account.spent() if self._runs > 1 else account.kinds():
                return None
        index_images(self._home, self._study, self._dataset.cases)
        if self._study.readiness != "only" and not self._whole:
            trains = self._dataset.trains and not self._study.strategy.probe_only
            self._whole = (
                plan_privacy(self._study, 1, self.statistics, self._runs).whole
                if trains
                else all_steps(self.statistics, self._runs)
            )
        with self._account() as account:
            return account.require_whole()

    @contextmanager
    def _account(self) -> Iterator[Account]:
        with open_database(self._home) as database:
            policy, whole = Policy.read(self._home), (self._parent or self)._whole
            yield Account(database, policy, self._study.dataset, self._run, whole, self._epsilon_of)


def _name_of(task: Train) -> str:
    return f"{task.ticket} {task.model.digest.hex()}"
