"""What every phase of a run shares: its sites, its quorum and its ledger."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from fedward.errors import PayloadError, RunError
from fedward.privacy.secure_sum.signing import ProtocolError
from fedward.server.checkpoint import complete_ledger
from fedward.server.dispatcher import Answer, Dispatcher, Transport
from fedward.server.enough_sites import why_too_few_remain
from fedward.server.log import log_entries
from fedward.storage.ledger import (
    LEDGER_FILE,
    Contribution,
    Ended,
    Entry,
    Ledger,
    Protected,
    Scored,
    Spent,
    Transfer,
    Trouble,
)
from fedward.study import Study
from fedward.study.attributes import outcome_columns
from fedward.text.wording import listed
from fedward.wire.causes import Cause, Fault
from fedward.wire.messages import Answered, Task, Train, Trained

T = TypeVar("T")
_PAST_TENSE = {"late": "was late", "rejected": "had its reply rejected", "waiting": "paused"}


class Session:
    def __init__(self, study: Study, run: str, folder: Path, transport: Transport, subrun: str = "") -> None:
        """`subrun` names a fold or a baseline."""
        self.study, self.run, self.folder, self.transport, self.subrun = study, run, folder, transport, subrun
        self.sites = [] if study.browsers.alone else sorted(transport.sites)
        """Those still taking part."""
        self.dispatcher = Dispatcher(transport, study.strategy.deadline)
        self.ledger = Ledger(folder / LEDGER_FILE)
        self.earlier = [row.entry for row in self.ledger.read_new()]
        """What earlier jobs of this run wrote."""
        self.noted: list[Entry] = []
        self._protected = {row.site: row for row in self.earlier if isinstance(row, Protected)}
        self._spent = {row.site: row.epsilon for row in self.earlier if isinstance(row, Spent)}

    def require_sites(self) -> None:
        if len(self._counted) < (needed := self.study.strategy.quorum or 1) and not self.study.browsers.alone:
            raise RunError(f"The study needs {needed} sites, and {len(self._counted)} are connected.")

    @property
    def _counted(self) -> list[str]:
        """Sites that only evaluate count towards no quorum of a run that trains."""
        return [site for site in self.sites if self.study.evaluation.runs or self.study.evaluation.trains_at(site)]

    @contextmanager
    def trainers_only(self) -> Iterator[list[str]]:
        """Within the block, `sites` lacks those that only evaluate, which it is given instead."""
        others, self.sites = [site for site in self.sites if site not in self._counted], self._counted
        yield others
        self.sites = sorted(self.sites + others)

    def note(self, entry: Entry) -> None:
        self.noted.append(entry)

    def last(self, kind: type[T]) -> T | None:
        """Of the rows that any job of this run has written."""
        rows = (row.entry for row in reversed(Ledger(self.ledger.path).read_new()))
        return next((entry for entry in rows if isinstance(entry, kind)), None)

    def note_once(self, entry: Entry) -> None:
        if entry not in self.earlier and entry not in self.noted:
            self.note(entry)

    def record_failure(self, ending: Ended) -> None:
        """Keep the open round's transfers and troubles. A resumed run writes its other rows again."""
        self.noted = [entry for entry in self.noted if not isinstance(entry, Contribution | Scored)]
        complete_ledger(self.folder, self.ledger)
        self.record(ending)

    def drain(self) -> list[Entry]:
        """The entries since the last call, in an order that does not depend on who answered first."""
        transfers: list[Transfer] = sorted(self.dispatcher.transfers, key=lambda row: (row.round, row.site))
        entries = [*transfers, *self.noted]
        self.dispatcher.transfers, self.noted = [], []
        return entries

    def record(self, *entries: Entry) -> None:
        self.ledger.append(rows := [*self.drain(), *entries])
        log_entries(self.run, rows)

    def next_answer(self, task_for: Callable[[str], Task], round_number: int) -> Answer:
        """A site that has lost its model is sent a whole one, once, before that counts against it."""
        while True:
            answer = self.dispatcher.next_answer()
            self._note_privacy(answer, round_number)
            out_of_sync = isinstance(answer.outcome, Trouble) and answer.outcome.code is Cause.OUT_OF_SYNC
            model = getattr(answer.task, "model", None)
            if not (out_of_sync and model and model.base is not None):
                return answer
            self.dispatcher.ask(answer.site, task_for(answer.site), round_number)

    def _note_privacy(self, answer: Answer, round_number: int) -> None:
        """The site has spent this even if its reply is rejected."""
        site, reply, privacy = answer.site, answer.outcome, self.study.privacy
        spending = reply.spending if isinstance(reply, Trained) else None
        if isinstance(reply, Answered) and (stated := reply.protection):
            withholds = stated.noised and not privacy.in_training
            row = Protected(
                site=site,
                unit=stated.unit,
                noised=stated.noised,
                smallest_cell=stated.smallest_cell,
                withholds=withholds,
            )
            if self._protected.get(site) != row:
                self.note(row)
            self._protected[site], spending = row, stated.spending
        # Single precision may have rounded it up past the study's.
        if spending and privacy.epsilon and (epsilon := float(f"{spending.epsilon:.5g}")) != self._spent.get(site):
            number, self._spent[site] = answer.task.round if isinstance(answer.task, Train) else round_number, epsilon
            self.note(
                Spent(
                    round=number,
                    site=site,
                    unit=privacy.unit,
                    epsilon=epsilon,
                    delta=privacy.delta,
                    noise=spending.noise,
                )
            )

    def gather(self, sites: Iterable[str], task_for: Callable[[str], Task], round_number: int) -> Iterator[Answer]:
        """Ask the sites at once, and yield their answers as they come."""
        for site in sites:
            self.dispatcher.ask(site, task_for(site), round_number)
        while self.dispatcher.busy:
            yield self.next_answer(task_for, round_number)

    def collect(
        self,
        sites: Iterable[str],
        task_for: Callable[[str], Task],
        read: Callable[[str, Any, Any], T],
        round_number: int,
        out_of: int | None = None,
        on_loss: Callable[[Trouble, int], None] = lambda trouble, remaining: None,
    ) -> dict[str, T]:
        """What `read(site, task, reply)` makes of each usable reply, in the order of the sites' names.

        `read` rejects a reply by raising. The quorum is counted `out_of` that many sites, by default those asked.
        """
        asked, results = list(sites), {}
        remaining = len(asked)
        for answer in self.gather(asked, task_for, round_number):
            if isinstance(result := read_answer(answer, read, round_number), Trouble):
                remaining -= 1
                self.tolerate(result, remaining, out_of or len(asked))
                on_loss(result, remaining)
            else:
                results[answer.site] = result
        return dict(sorted(results.items()))

    def leave_out(self, troubles: Sequence[Trouble]) -> None:
        """Goes on without their sites, if enough remain. One with too few patients counts as never invited."""
        small = {trouble.site: trouble for trouble in troubles if trouble.outcome == "left out"}
        counted, lost = [site for site in self._counted if site not in small], {trouble.site for trouble in troubles}
        self.sites = [site for site in self.sites if site not in lost]
        # Every trouble is noted, even where the gravest ends the run.
        others = (trouble for trouble in troubles if trouble.site not in small)
        ordered = sorted(others, key=lambda one: (one.outcome == "rejected", one.site not in counted))
        for trouble in small.values():
            self.note_once(trouble)
        for trouble in ordered[1:]:
            self.note(trouble)
        if why := why_too_few_remain(self.study, len(counted), {site: one.cause for site, one in small.items()}):
            self.noted += ordered[:1]
            raise RunError(why)
        if ordered:
            self.tolerate(ordered[0], len(set(counted) - lost), len(counted))

    def tolerate(self, trouble: Trouble, remaining: int, asked: int) -> None:
        """Note a site's trouble, and end the run unless the `remaining` sites may go on without it.

        With no quorum stated, the run goes on only after rejected replies, and only from less than half of the sites.
        """
        self.note(trouble)
        quorum = self.study.strategy.quorum
        enough = remaining >= min(quorum, asked) if quorum else trouble.outcome == "rejected" and 2 * remaining > asked
        if not enough:
            when = f"in round {trouble.round}" if trouble.round else "before training"
            short = f" That leaves {remaining} of the {quorum} sites of the quorum." if quorum else ""
            what = _PAST_TENSE.get(trouble.outcome, "failed")
            raise RunError(f"Site {trouble.site} {what} {when}: {trouble.cause}.{self._keys_behind(trouble)}{short}")

    def _keys_behind(self, trouble: Trouble) -> str:
        """A site does not say how its data fails to fit, so this names the study's keys that ask something of it."""
        study = self.study
        asked = {
            "classes": study.classes,
            "regions": study.regions,
            "image.channels": study.image.channels,
            "outcome": outcome_columns(study.target),
            "predictors": study.predictors,
        }
        keys = [f"`{key}`" for key, value in asked.items() if value and trouble.code is Cause.BAD_DATA]
        return f" Check {listed(keys)}. The site's staff find the cause in its errors.log." if keys else ""


def read_answer(answer: Answer, read: Callable[[str, Any, Any], T], round_number: int) -> T | Trouble:
    if isinstance(answer.outcome, Trouble):
        return answer.outcome
    try:
        return read(answer.site, answer.task, answer.outcome)
    except (PayloadError, ProtocolError) as error:
        return Trouble.of(answer.site, round_number, Fault.BAD_REPLY, error)
