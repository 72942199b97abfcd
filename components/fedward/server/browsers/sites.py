"""The browsers as the buffered schedule sees them: a source of updates, and a share of each round."""

import time
from collections import Counter
from collections.abc import Sequence

from fedward.compression.codecs import UNCOMPRESSED, uncompressed
from fedward.compression.downlink import Snapshot
from fedward.errors import InputError
from fedward.privacy.plan import plan_privacy
from fedward.server.browsers.endpoint import BrowserEndpoint
from fedward.server.browsers.inbox import StoredUpdate
from fedward.server.browsers.protocol import HANDOVER_FILE, Handover, Receipt
from fedward.server.browsers.terms import export_backbone, terms_for
from fedward.server.checkpoint import Counts
from fedward.server.coordinator import Coordinator
from fedward.server.received import Received
from fedward.storage.files import write_atomically
from fedward.storage.ledger import Entry, Joined, Spent, Transfer, Trouble
from fedward.training.trainer import learning_rate
from fedward.wire.causes import Fault
from fedward.wire.messages import Trained
from fedward.wire.update import Weights

UPDATE_TASK, REFUSED_TASK, FETCH_TASK = "browser_update", "browser_refused", "browser_fetch"
_CAUSES = {
    "malformed": "its update is malformed",
    "oversized": "its update is larger than the model's head",
    "repeated": "it sent an update again",
    "exhausted": "it has sent all the updates that the study allows",
    "stale": "its update is older than strategy.max_staleness, or builds on a model that a crash undid",
}


class BrowserSites:
    """What a browser sent and spent goes into the ledger at once, as a round may stay open for days."""

    def __init__(self, coordinator: Coordinator, endpoint: BrowserEndpoint) -> None:
        self._coordinator, self._endpoint, self._study = coordinator, endpoint, coordinator.study
        self._browsers, progress, earlier = self._study.browsers, coordinator.progress, coordinator.session.earlier
        for site in set(self._browsers.sites).intersection(coordinator.session.sites):
            raise InputError(f"browsers.sites: {site} takes part as a FLARE site, and cannot be a browser as well.")
        self._plan = plan_privacy(self._study) if self._study.privacy.differential else None
        backbone = export_backbone(self._study, progress.spec, coordinator.session.folder)
        self._terms = terms_for(self._study, coordinator.model.layout, backbone, self._plan)
        self._recorded = Counter(row.site for row in earlier if isinstance(row, Transfer) and row.task == UPDATE_TASK)
        self._cases = {row.site: row.cases for row in earlier if isinstance(row, Joined)}
        self._released: Counter[str] = Counter()
        used = sum(progress.reports[site] for site in self._browsers.sites)
        self._places = max(used, progress.round * self._browsers.per_round)
        """Those filled by an update, or given up."""
        self._heard, self._missed = time.monotonic(), False
        self.show(min(progress.round + 1, self._study.training.rounds))
        endpoint.open(coordinator.session.folder, self._terms, backbone, progress.accepted)
        self._hand_over()

    @property
    def awaited(self) -> bool:
        """Whether the rounds wait for browsers."""
        spent = all(self._released[site] >= self._terms.protection.releases for site in self._browsers.sites)
        return bool(self._browsers.per_round) and not spent and not self._missed

    @property
    def rounds_filled(self) -> int:
        """The rounds that have had their updates from browsers."""
        return self._places // self._browsers.per_round if self._browsers.per_round else 0

    def pass_over(self, rounds: int) -> None:
        """These rounds went by without waiting. A browser that returns does not have to make them up."""
        self._places = max(self._places, rounds * self._browsers.per_round)

    def count(self, update: Received, cases: int) -> None:
        self._places += 1
        self._coordinator.progress.counts[update.site] = Counts(cases, cases, 0, 0)

    def collect(self, round_number: int) -> list[tuple[Received, Snapshot, int]]:
        """The new updates, each with the head that it started from and its number of cases."""
        batch, entries = self._endpoint.collect(), list[Entry]()
        for receipt, _ in batch.arrivals:
            self._heard, self._missed = time.monotonic(), False
            self._released[receipt.site] += 1
            if self._released[receipt.site] > self._recorded[receipt.site]:
                entries += self._rows(receipt, round_number)
        for site, size, reason in batch.refused:
            entries.append(Trouble.of(site, round_number, Fault.BAD_REPLY, _CAUSES[reason]))
            entries.append(_transfer(round_number, site, REFUSED_TASK, up=size))
        if self.awaited and time.monotonic() - self._heard > self._browsers.patience:
            self._missed, cause = True, f"it sent no update within browsers.patience ({self._browsers.patience:g} s)"
            entries += [Trouble.of(site, round_number, Fault.LATE, cause) for site in self._browsers.sites]
        if entries:
            self._coordinator.session.ledger.append([*self._fetches(round_number), *entries])
        return [self._unpack(receipt, stored, round_number) for receipt, stored in batch.arrivals if stored]

    def show(self, round_number: int, updates: Sequence[Received] = (), weights: Sequence[float] = ()) -> None:
        """Offer the latest head, which those updates made."""
        used = [(u.update_id, w) for u, w in zip(updates, weights, strict=True) if u.site in self._browsers.sites]
        lr = learning_rate(self._study.training, round_number)
        self._endpoint.show(self._coordinator.model.latest, round_number, lr, used)

    def close(self) -> None:
        self._endpoint.close()

    def settle(self) -> None:
        """After a checkpoint."""
        self._endpoint.settle(self._coordinator.progress.accepted)
        self._hand_over()
        if fetches := self._fetches(self._coordinator.progress.round):
            self._coordinator.session.ledger.append(fetches)

    def _hand_over(self) -> None:
        coordinator = self._coordinator
        status = self._endpoint.overall_status().model_copy(update={"round": coordinator.progress.round})
        handover = Handover(status=status, head=[one.name for one in coordinator.model.layout.parameters])
        write_atomically(coordinator.session.folder / HANDOVER_FILE, handover.model_dump_json().encode())

    def _rows(self, receipt: Receipt, round_number: int) -> list[Entry]:
        site, rows = receipt.site, list[Entry]()
        # Under differential privacy a browser states the study's minimum, and not its own count.
        cases = None if self._plan else receipt.cases
        # A clinic goes on labelling, so its count is that of its latest update that could be used.
        if site not in self._cases or (cases != self._cases[site] and not receipt.stale):
            self._cases[site] = cases
            rows.append(Joined(site=site, **Counts(cases, cases, 0, 0)._asdict()))
        if plan := self._plan:
            epsilon, delta, noise = plan.epsilon_after(self._released[site]), plan.privacy.delta, plan.release.noise
            rows.append(Spent(round=round_number, site=site, unit="site", epsilon=epsilon, delta=delta, noise=noise))
        if receipt.stale:
            rows.append(Trouble.of(site, round_number, Fault.LATE, _CAUSES["stale"]))
        # Last, as a job that resumes the run counts these to know which receipts are in the ledger.
        return [*rows, _transfer(round_number, site, UPDATE_TASK, up=4 * self._terms.size)]

    def _fetches(self, round_number: int) -> list[Entry]:
        fetched = sorted(self._endpoint.collect_fetched().items())
        return [_transfer(round_number, site, FETCH_TASK, down=size) for site, size in fetched]

    def _unpack(self, receipt: Receipt, stored: StoredUpdate, round_number: int) -> tuple[Received, Snapshot, int]:
        coordinator = self._coordinator
        # An update that is taken again after a crash may build on a version that the crash undid.
        base = Snapshot(min(receipt.base, coordinator.model.latest.version), Weights(stored.base))
        task = coordinator.train_task(receipt.site, receipt.number, round_number, base)
        reply = Trained(uncompressed(stored.delta), b"", None, None, None)
        update = Received(receipt.site, task, reply, UNCOMPRESSED, coordinator.model.layout, coordinator.session.folder)
        return update, base, receipt.cases


def _transfer(round_number: int, site: str, task: str, down: int = 0, up: int = 0) -> Transfer:
    """A browser's requests and replies hold full-precision values and nothing else."""
    sizes = {"down": down, "down_uncompressed": down, "down_payload": down}
    return Transfer(round=round_number, site=site, task=task, up=up, up_uncompressed=up, up_payload=up, **sizes)
