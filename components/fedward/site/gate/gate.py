"""From a draft to the message that may leave."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedward.compression.codecs import uncompressed
from fedward.compression.lossless import pack_exactly
from fedward.data.cases import Case
from fedward.metrics.disclosure import MIN_PATIENTS, distinct
from fedward.metrics.summands import Results
from fedward.metrics.values import Design
from fedward.privacy.shared_noise import on_grid
from fedward.site.database import open_database
from fedward.site.gate import drafts
from fedward.site.gate.admission import admit
from fedward.site.gate.answered import AnsweredSets
from fedward.site.gate.planning import fold_sites, study_for
from fedward.site.gate.predictors import with_predictors
from fedward.site.gate.queries import Disclosure, Query, Release
from fedward.site.gate.run_budget import RunBudget, StudyBudget
from fedward.site.gate.safe_values import safe_values
from fedward.site.gate.training_sets import require_training_set, trainable
from fedward.site.local_dataset import LocalDataset
from fedward.site.policy import RefusalError
from fedward.site.resources import Resources
from fedward.site.secure_aggregation import Hidden
from fedward.site.sent_log import record_sent
from fedward.site.sent_words import Item, contents_of, of_sums
from fedward.site.state import run_folder
from fedward.study import Study
from fedward.study.model_spec import bound_to, dimensions_of
from fedward.study.predictors import Predictor, Values
from fedward.study.subruns import Subrun, count_runs, subruns_of
from fedward.wire.causes import Cause
from fedward.wire.data_warnings import DataWarning
from fedward.wire.messages import (
    Answered,
    Described,
    Label,
    Protection,
    Reply,
    SecureSumReply,
    Task,
    Total,
    Trained,
    encode_values,
)
from fedward.wire.update import Array

_AIMED_WARNINGS = (DataWarning.LABEL_ABSENT, DataWarning.LABEL_OF_ONE_CASE, DataWarning.ATTRIBUTE_UNLISTED)


class _Sum(NamedTuple):
    label: Label
    values: Array
    noise: float = 0.0
    design: Design | None = None


class Gate:
    """Applies the site's policy to every reply of one run. Call `admit` first, and again before a reply leaves."""

    subrun: Subrun | None = None

    def __init__(self, site: str, study: Study, run: str, home: Path, checkpoint: Callable[[], None]) -> None:
        """`checkpoint` is called during long work, and raises if the job was stopped."""
        self.site, self.run, self.home, self.checkpoint = site, run, home, checkpoint
        self._submitted = self.study = study
        """`study` becomes the plan, once a recipe has made one."""
        self._fold_sites: tuple[str, ...] = ()
        self._reading = study
        self.answered = AnsweredSets(home, study.dataset)
        self._leaving: list[Item] = []
        """The sums in the reply that was released last, in words for the sent log."""

    def admit(self, task: Task) -> None:
        self.terms, folder = admit(self.home, self.site, self._submitted, self.run, task), self.folder
        study = study_for(task, self._submitted, self.terms.policy, folder)
        trains, reading = study.evaluation.trains_at(self.site), self.terms.policy.without_forbidden(study)
        sites = fold_sites(task, study, folder) if trains else ()
        if not trains and (spec := getattr(task, "spec", None)):
            # The data is read in the models' terms, so that a class which they do not know is a fault.
            reading = bound_to(reading.in_dimensions(dimensions_of(study, spec)), spec)
        if (study, reading, sites) != (self.study, self._reading, self._fold_sites):
            self.study, self._reading, self._fold_sites = study, reading, sites
            for name in ("dataset", "budget"):
                self.__dict__.pop(name, None)

    @property
    def folder(self) -> Path:
        return run_folder(self.home, self.run)

    @property
    def releases_own_model(self) -> bool:
        return False

    @property
    def resources(self) -> Resources:
        return Resources(self.home, self.terms.policy, len(self.dataset.split))

    @property
    def subruns(self) -> list[Subrun]:
        return subruns_of(self.study, self._fold_sites) if self._fold_sites else []

    @cached_property
    def dataset(self) -> LocalDataset:
        return LocalDataset(self.home, self.site, self._reading, self.run, self.checkpoint, self._trainable)

    def _trainable(self, cases: list[Case]) -> list[Case]:
        return trainable(cases, self.study, self.answered, self.terms.policy.smallest_cell)

    @cached_property
    def budget(self) -> RunBudget | None:
        if not self.study.privacy.differential:
            return None
        runs = count_runs(self.study, len(self._fold_sites)) if self._fold_sites else 1
        return StudyBudget(self.study, self.dataset, self.terms.began_with, runs).own

    def require_patients(self) -> None:
        """Raises `RefusalError` if the site should train, and has too few patients for it.

        Call it before any work, since the classes of a cohort of one, or a fault in its data, would be that patient's.
        """
        dataset = self.dataset
        # Without a cohort, a fault in the data is the likelier cause. So it is wherever no case can be used.
        if self.subrun or not (dataset.trains and (self.study.exclusions or not dataset.report.problems)):
            return
        if dataset.population:
            require_training_set(dataset.cases, self.study, self.terms.policy.smallest_cell, dataset.why_empty)

    def wants_scores(self, release: Release) -> bool:
        """Says whether they could leave, so that the site does not compute what would stay here."""
        budget = self._payer(release)
        return self.terms.policy.releases_scores and (not budget or budget.is_open(release.name, release.key))

    def answer(self, query: Query, hidden: Hidden | None = None) -> list[Total]:
        """Returns the query's sums as they may leave. A secure sum needs a value from each site, if only zeros."""
        policy, tells = self.terms.policy, query.summand.tells
        allowed = {"counts": policy.release_counts, "scores": policy.releases_scores}.get(tells, True)
        budget = self._payer(query.release)
        sharing = hidden.cohort if hidden and self.study.privacy.noise == "shared" else ()
        sums = [] if not allowed else self._noised(query, budget, sharing) if budget else self._exact(query)
        if not hidden:
            return [Total(one.label, encode_values(one.values), one.noise, one.design) for one in sums]
        (one,) = sums or [_Sum((), np.zeros(hidden.size))]
        # A share of the noise is drawn on the grid already.
        return [Total(one.label, hidden.hide(one.values if sharing else on_grid(one.values.ravel())), one.noise)]

    def released(self, query: Query) -> dict[Label, Array]:
        """Returns the places of the rows that each group's exact sum would be over, and records them as answered."""
        return {label: places for label, (places, _) in self._disclosure.released(query).items()}

    def safe_values(self, predictors: Sequence[Predictor], cases: Sequence[Case]) -> list[Values]:
        """Returns the values that a sum or a model may be made from. Where noise hides each patient, they all stay."""
        return safe_values(predictors, cases, self.answered, 1 if self.budget else self.terms.policy.smallest_cell)

    def _noised(self, query: Query, budget: RunBudget, sharing: Sequence[str]) -> list[_Sum]:
        """Nothing here looks at the data to decide whether to answer, since silence would tell of it too."""
        if noised := budget.noised(query, sharing):
            return [_Sum(*group, noised.noise) for group in zip(query.groups, noised.values, strict=True)]
        if query.summand.tells == "features":
            raise RefusalError(Cause.STUDY_SPENT, "The run's plan has no such sum, or it has left as another.")
        return []

    def _exact(self, query: Query) -> list[_Sum]:
        released, smallest = self._disclosure.released(query), self.terms.policy.smallest_cell
        sums = {}
        for label, (places, rows) in released.items():
            if (clinical := query.clinical) and clinical.predictors:
                cases = [query.cases[place][0] for place in places]
                rows = clinical.filled(rows, self.safe_values(clinical.predictors, cases))
            sums[label] = query.summand.exact(rows, smallest)
        return [_Sum(label, one.values, design=one.design) for label, one in sums.items() if one]

    def release(self, draft: drafts.Draft) -> Reply:
        self._leaving = []
        match draft:
            case Described():
                return self._described(draft)
            case drafts.Answers():
                return self._answered(draft)
            case drafts.LocalUpdate():
                return self._update(draft)
            case _ if isinstance(draft, SecureSumReply):
                return draft
        raise RefusalError(Cause.UNPROTECTED, f"The gate has no rule for {type(draft).__name__}.")

    def compress(self, draft: drafts.LocalUpdate, released: Trained) -> Trained:
        """This follows the noise and the payment, so that the residual and the state hold nothing that is unpaid."""
        for name, (arrays, notes) in draft.state.items():
            draft.uplink.state.propose(draft.uplink.task.update_id, name, arrays, notes)
        return draft.uplink.compress(released)

    def send(self, task: Task, reply: Reply) -> bytes:
        contents = contents_of(reply, self._leaving, self.study.privacy)
        with open_database(self.home) as database:
            return record_sent(database, self.run, task, reply, contents)

    def _to_send(self, query: Query, hidden: Hidden | None = None) -> list[Total]:
        totals = self.answer(query, hidden)
        self._leaving += of_sums(query.summand, totals, masked=bool(hidden))
        return totals

    def _payer(self, release: Release) -> RunBudget | None:
        """Returns the budget, if this answer needs noise."""
        return self.budget if self.terms.noised or release.steers else None

    @property
    def _disclosure(self) -> Disclosure:
        return Disclosure(self.answered, self.study.target, self.terms.policy.smallest_cell)

    @property
    def _hides_counts(self) -> bool:
        return bool(self.budget) or not self.terms.policy.release_counts or self.terms.policy.smallest_cell > 1

    def _described(self, draft: Described) -> Described:
        """Whether every patient has one class is a fact of the data, which only a study that goes by it is told."""
        offer = draft.offer
        if offer and (self._hides_counts or not self.study.may_score_patients):
            offer = offer._replace(per_patient=bool(self.study.scores_patients))
        offer = offer and with_predictors(offer, self.study, self.dataset.found, self.dataset.cases, self.terms.policy)
        allowed = map(self.terms.policy.allows, self.study.evaluation.attributes)
        return draft._replace(offer=offer, forbidden_attributes=tuple(n for n, ok in enumerate(allowed) if not ok))

    def _answered(self, draft: drafts.Answers) -> Answered:
        queries = list(draft.queries)
        totals = tuple(total for query in queries for total in self._to_send(query, draft.hidden))
        target, smallest, contrasts, errors = self.study.target, self.terms.policy.smallest_cell, [], []
        if draft.thresholds and (both := self._exact_rows(queries[:2])):
            contrasts = target.contrasts(both, draft.thresholds, smallest)
        for name, baseline in draft.baselines.items():
            # A mean of two with its error would give both away.
            if (both := self._exact_rows([queries[0], baseline])) and distinct(both[0].patients) > MIN_PATIENTS:
                errors += [(name, *error) for error in target.paired_errors(*both).items()]
        own_model = draft.own_model() if self.releases_own_model else b""
        protection = self._protection() if queries else None
        # A warning can hang on a single patient. No noise hides that, and a study could aim some kinds at one.
        hidden = DataWarning if self.terms.noised else _AIMED_WARNINGS if self._hides_counts else ()
        warnings = tuple(kind for kind in draft.data_warnings if kind not in hidden)
        return Answered(totals, draft.ready, protection, warnings, tuple(contrasts), tuple(errors), own_model)

    def _exact_rows(self, queries: Sequence[Query]) -> list[Results]:
        """Returns each model's results on the cases that its exact scores are over, if those are the same for all."""
        if self.terms.noised or not self.terms.policy.releases_scores:
            return []
        found = [one for query in queries for one in self._disclosure.released(query).values()]
        same = len(found) == len(queries) and len({places.tobytes() for places, _ in found}) == 1
        return [rows for _, rows in found] if same else []

    def _protection(self) -> Protection:
        """Call it after the reply's other fields are made, so that it counts what they spent."""
        unit, noised, smallest = self.study.privacy.unit, self.terms.noised, self.terms.policy.smallest_cell
        covered = None if unit == "none" or not (noised or self.dataset.trains) else unit
        spending = self.budget.spending() if self.budget else None
        return Protection(covered, noised, smallest, spending)

    def _update(self, draft: drafts.LocalUpdate) -> Trained:
        paid = self.budget and self.budget.release_update(draft.uplink.task, draft.received, draft.update)
        validation, policy = next(iter(self._to_send(draft.validation)), None), self.terms.policy
        if self.budget and paid:
            return Trained(*paid, None, validation, None, None, self.budget.spending())
        assert draft.update
        # BatchNorm counts its steps, and so the site's cases.
        pairs = zip(draft.update.buffers, draft.received.buffers, strict=True)
        kept = tuple(received if self._hides_counts and own.dtype.kind != "f" else own for own, received in pairs)
        figures = dict(draft.figures) if policy.releases_scores else {}
        if len({case.patient for case in self.dataset.parts["train"]}) < max(MIN_PATIENTS, policy.smallest_cell):
            figures["loss"] = None
        loss, quality, error = map(figures.get, ("loss", "quality", "error_without"))
        return Trained(uncompressed(draft.update.delta), pack_exactly(kept), loss, validation, quality, error)
