"""Secure aggregation at a site: it puts an update on a grid of integers, and hands those to the secure sum.

A sum hides one update only among others that were made in the same way. So all that the server can vary is either
in the terms that the sites sign (`fedward.wire.signed_terms`), or checked here, or decided by the site itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final, Literal, NamedTuple

from pydantic import BaseModel

from fedward.compression.linear import Grid, whole_weight
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.signing import ProtocolError, Signer, require
from fedward.privacy.shared_noise import margin_of
from fedward.site.registry import home_of
from fedward.site.secure_sum import SecureSumSite
from fedward.site.state import RunState
from fedward.storage.files import load_arrays, save_arrays
from fedward.study import Study, study_hash
from fedward.study.model_spec import ModelSpec
from fedward.wire.messages import (
    FIRST_QUERY_ID,
    SECOND_SUM_ID,
    Confirm,
    Evaluate,
    GridTerms,
    PooledQuery,
    Refine,
    Refined,
    SecureSumReply,
    SecureSumTask,
    Setup,
    Task,
    Train,
    Unmask,
    update_id_of,
)
from fedward.wire.signed_terms import in_subrun, setup_hash, terms_of, terms_of_query, terms_of_second
from fedward.wire.update import Array, Layout, Update, Vector, Weights

SIMULATED: Final = "simulated"
Kit = Path | Literal["simulated"] | None
"""The folder of a site's key and certificates. Only a site that is said to be `SIMULATED` makes a key up."""


class Hidden(NamedTuple):
    """A secure sum that is ready for the site's integers."""

    hide: Callable[[Array], bytes]
    cohort: Sequence[str]
    size: int


class _History(BaseModel):
    """What the site has agreed to in this run. It is on disk, since the server can restart the site's process."""

    setup: str = ""
    """The hash of the first set-up that was completed."""
    ready: bool = False
    """Whether the latest set-up was completed."""
    opened: int = 0
    """The last round whose sum the site helped to open, and the terms and the sites of that sum."""
    terms: str = ""
    sites: list[str] = []
    second_terms: str = ""
    """Those of that round's second sum, if the site helped to open one."""
    settled: int = 0
    """The last round whose state the site has built on."""
    queried: dict[int, list[str]] = {}
    """The sites that the site has signed for in each query's sum."""


@dataclass
class _Remainder:
    """What a round's first sum left of the site's update, for the second."""

    layout: Layout
    weights: Sequence[int]
    values: Vector
    keep: Callable[[Vector], None]
    places: Sequence[int] = ()
    """Of the sites in the first sum, once the site has helped to open it."""
    terms: bytes = b""
    """Of the second sum, once the site has contributed. `values` is then what both leave."""


class SecureAggregation:
    def __init__(self, site: str, study: Callable[[], Study], kit: Kit, state: RunState, subrun: str) -> None:
        """`study` gives the plan, once there is one."""
        self._site, self._current_study, self._kit, self._state = site, study, kit, state
        self._file, self._subrun = state.folder / "sums.safetensors", subrun
        self._round, self._terms = 0, b""
        self._survivors: Sequence[int] = ()
        self._remainder: _Remainder | None = None

    @property
    def _study(self) -> Study:
        return self._current_study()

    @cached_property
    def sum(self) -> SecureSumSite:
        require(self._study.privacy.secure_aggregation, "the study has no secure aggregation")
        if self._kit == SIMULATED:
            return SecureSumSite(Signer.throw_away(self._site))
        if not isinstance(self._kit, Path):
            raise ProtocolError("the site has no kit to sign with")
        return SecureSumSite(Signer.of_kit(self._kit, home_of(self._site)))

    def admit(self, task: Task) -> Task:
        """Call this first for every task, and answer the task that it returns."""
        if not self._study.privacy.secure_aggregation or not isinstance(task, Setup | Train | Evaluate):
            return task
        history = self._history()
        if isinstance(task, Setup):
            self._save(history, ready=False)
            return task
        require(history.ready, "the site's set-up is not complete")
        if isinstance(task, Train):
            self._check(task, history)
        # The site keeps a round's state only if it saw most sites sign that round's terms. If it took the server's
        # word, a round on a crafted model could leave it a residual or local layers that silence its later updates.
        repeated = isinstance(task, Train) and task.round == history.opened
        accepted = history.settled if repeated else history.opened
        self._save(history, settled=accepted)
        return task._replace(accepted=accepted)

    def note_setup(self, task: Setup, spec: ModelSpec, first_model: Weights) -> None:
        """Call this once the site has stored the model spec and every tensor that it will train with."""
        if self._study.privacy.secure_aggregation:
            history, setup = self._history(), setup_hash(spec, first_model)
            require(task.spec == spec and history.setup in ("", setup), "the run began with another set-up")
            self._save(history, setup=setup, ready=True)

    def prepare(self, task: Train, model: Weights) -> None:
        """Call this before training, so that the site spends nothing on an update that could not leave."""
        history = self._history()
        terms = in_subrun(self._subrun, terms_of(study_hash(self._study), history.setup, task, model))
        if task.round == history.opened:
            require(history.terms in ("", terms.hex()), f"round {task.round} was summed under other terms")
        self._round, self._terms, self._remainder = task.round, terms, None

    def begin_sum(self, task: PooledQuery, size: int) -> Hidden | None:
        """Returns None without secure aggregation. Call it before the work, as `prepare` is called before training."""
        if not self._study.privacy.secure_aggregation:
            return None
        update_id, terms = update_id_of(task), in_subrun(self._subrun, terms_of_query(study_hash(self._study), task))
        self.sum.place(update_id, task.members)

        def hide(integers: Array) -> bytes:
            return self.sum.contribute(update_id, Residues.of_counts(integers), task.members, terms)

        return Hidden(hide, self.sum.names(range(len(task.members))), size)

    def encode(self, task: Train, update: Update, layout: Layout, keep: Callable[[Vector], None]) -> bytes:
        """`keep` is given what the payload leaves of the update, and later what a second sum leaves of that."""
        assert task.grid_terms
        payload, left = self._contribute(task.update_id, task.grid_terms, update, layout, self._terms)
        keep(left)
        if self._study.compression.uplink.projects:
            self._remainder = _Remainder(Layout(layout.parameters), task.grid_terms.weights, left, keep)
        return payload

    def answer(self, task: SecureSumTask) -> SecureSumReply:
        if isinstance(task, Refine):
            return self._refine(task)
        if isinstance(task, Confirm | Unmask) and task.update_id >= FIRST_QUERY_ID:
            self._check_query(task)
        elif isinstance(task, Confirm) and task.update_id >= SECOND_SUM_ID:
            # The two sums overlap, so two that differ by a site would give a part of that site's update.
            places = self._remainder.places if self._remainder else None
            require(sorted(set(task.survivors)) == places, "the second sum is over other sites than the first")
        reply = self.sum.answer(task)
        if isinstance(task, Confirm):
            self._survivors = sorted(set(task.survivors))
        if isinstance(task, Unmask) and task.update_id == self._round:
            self._note_opened()
        elif isinstance(task, Unmask) and SECOND_SUM_ID <= task.update_id < FIRST_QUERY_ID:
            left, self._remainder = self._remainder, None
            if not (left and left.terms):
                raise ProtocolError("the site has left the round of this second sum")
            self._save(self._history(), second_terms=left.terms.hex())
            left.keep(left.values)
        return reply

    def _contribute(
        self, update_id: int, grid_terms: GridTerms, update: Update, layout: Layout, terms: bytes
    ) -> tuple[bytes, Vector]:
        """The payload, and the part of the update that it does not carry."""
        grid = Grid(self._study.compression.uplink, layout, self._study.seed, update_id, *grid_terms)
        short, long, sent = grid.encode(update, self.sum.place(update_id, grid_terms.weights))
        payload = self.sum.contribute(update_id, Residues.of(grid.bits, short, long), grid_terms.weights, terms)
        return payload, update.delta - sent

    def _note_opened(self) -> None:
        history, sites = self._history(), self.sum.names(self._survivors)
        repeated = self._round == history.opened
        # Training is seeded, so two sums of one round that differ by a site would give that site's update.
        if repeated and history.sites:
            require(history.sites == sites, f"round {self._round} was summed over other sites")
        second = history.second_terms if repeated else ""
        self._save(history, opened=self._round, terms=self._terms.hex(), sites=sites, second_terms=second)
        if self._remainder:
            self._remainder.places = self._survivors

    def _refine(self, task: Refine) -> Refined:
        """The weights are the site's own record of the first sum's. With others, the two would tell sites apart."""
        left, history = self._remainder, self._history()
        if not (left and left.places and not left.terms and task.update_id == SECOND_SUM_ID + self._round):
            raise ProtocolError("the site has helped to open no first sum that this one follows")
        same = len(left.weights) == self.sum.size and self.sum.names(left.places) == history.sites
        require(same, "the second sum has another cohort than the first")
        terms = in_subrun(self._subrun, terms_of_second(self._terms, task))
        # Many sums on other grids would tell how the sites' values are spread, and not only their total.
        require(history.second_terms in ("", terms.hex()), f"round {self._round} had another second sum")
        weights = tuple(weight if place in left.places else 0 for place, weight in enumerate(left.weights))
        grid_terms = GridTerms(weights, task.ranges, task.directions)
        payload, left.values = self._contribute(task.update_id, grid_terms, Update(left.values), left.layout, terms)
        left.terms = terms
        return Refined(payload)

    def _check_query(self, task: Confirm | Unmask) -> None:
        places = task.survivors if isinstance(task, Confirm) else [n for n, one in enumerate(task.signatures) if one]
        if self._study.privacy.noise == "shared":
            least = margin_of(self._study, self.sum.size).survivors
            require(len(set(places)) >= least, f"the sum has fewer than the {least} shares of noise that it needs")
        if isinstance(task, Confirm):
            # The site gives the same values again, so two sums that differ by a site would give that site's.
            history, sites = self._history(), self.sum.names([place for place in places if place < self.sum.size])
            require(history.queried.get(task.update_id, sites) == sites, "this sum was taken over other sites")
            self._save(history, queried=history.queried | {task.update_id: sites})

    def _check(self, task: Train, history: _History) -> None:
        if not task.grid_terms:
            raise ProtocolError("the task is not part of a secure sum")
        weights = task.grid_terms.weights
        place = self.sum.place(task.update_id, weights)
        # One round past the last, the cosine schedule's learning rate is zero.
        require(1 <= task.round <= self._study.training.rounds, f"the study has no round {task.round}")
        require(task.update_id == task.round and task.repeats == 1, "the task is not one round of the study")
        require(task.round >= history.opened and task.round > history.settled, f"round {task.round} is over")
        require(weights[place] == whole_weight(task.weight), "the site's weight is not the one in the sum")

    def _history(self) -> _History:
        return _History.model_validate(load_arrays(self._file)[1] if self._file.exists() else {})

    def _save(self, history: _History, **changes: object) -> None:
        save_arrays(self._file, {}, history.model_dump() | changes)
