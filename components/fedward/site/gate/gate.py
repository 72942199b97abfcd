"""From a draft to the message that may leave. A kind of draft that has no rule here cannot leave at all."""

import hashlib
from functools import cached_property
from pathlib import Path

from fedward.causes import Cause
from fedward.compression.codecs import uncompressed
from fedward.compression.lossless import pack_exactly
from fedward.evaluation.scoring import Scoring
from fedward.messages import (
    Adopted,
    Appraised,
    Coded,
    Described,
    Enlisted,
    Evaluated,
    Extracted,
    Group,
    HasWeights,
    HeadsTried,
    Measured,
    ModelTried,
    Protection,
    Ready,
    Reply,
    SecureSumReply,
    SimulatedSplit,
    Summed,
    Task,
    Train,
    Trained,
    encode_statistics,
)
from fedward.metrics.fingerprint import fingerprint_layouts
from fedward.privacy.plan import LAST_VALIDATION, TEST, name_of_test, validation_rounds
from fedward.site.database import open_database
from fedward.site.gate import drafts
from fedward.site.gate.admission import admit, as_protected, dataset_of
from fedward.site.gate.exact import ExactRules
from fedward.site.gate.groups import exact_groups, noised_groups
from fedward.site.gate.noised import NoisedRules
from fedward.site.gate.planning import enlisted_sites, study_for
from fedward.site.gate.run_budget import RunBudget
from fedward.site.gate.sums import exact_sums, noised_sums
from fedward.site.local_dataset import LocalDataset
from fedward.site.policy import RefusalError
from fedward.site.resources import Resources
from fedward.site.sent_log import record_sent
from fedward.site.state import run_folder
from fedward.study import Study
from fedward.study.signature import Signature
from fedward.study.subruns import Subrun, count_runs, subruns_of
from fedward.targets import Results


class Gate:
    """One run's. Call `admit` before anything else, and again before a reply leaves."""

    subrun: Subrun | None = None

    def __init__(self, site: str, study: Study, run: str, home: Path) -> None:
        self.site, self.run, self.home = site, run, home
        self._submitted = self.study = study
        """`study` becomes the plan, once a recipe has made one."""
        self._enlisted: tuple[str, ...] = ()

    def admit(self, task: Task) -> None:
        self.terms, folder = (
            admit(self.home, self.site, self._submitted, self.run, task),
            run_folder(self.home, self.run),
        )
        study = study_for(task, self._submitted, self.terms.policy, folder)
        enlisted = enlisted_sites(task, study, folder) if study.evaluation.trains_at(self.site) else ()
        # Both decide how the budget is shared out.
        if (study, enlisted) != (self.study, self._enlisted):
            self.study, self._enlisted = study, enlisted
            for name in ("dataset", "budget"):
                self.__dict__.pop(name, None)
        self._as_protected = as_protected(self.dataset, self.terms.policy)

    @property
    def releases_own_model(self) -> bool:
        return False

    @property
    def resources(self) -> Resources:
        return Resources(self.home, self.terms.policy, self.dataset.sites_on_machine)

    @property
    def subruns(self) -> list[Subrun]:
        return subruns_of(self.study, self._enlisted) if self._enlisted else []

    @cached_property
    def dataset(self) -> LocalDataset:
        return dataset_of(self.home, self.site, self.study, self.run)

    @cached_property
    def budget(self) -> RunBudget | None:
        if not self.study.privacy.differential:
            return None
        runs = count_runs(self.study, len(self._enlisted)) if self._enlisted else 1
        return RunBudget(self.home, self.run, self._as_protected, self.dataset, self.terms.began_with, runs)

    def wants_validation(self, task: Train) -> bool:
        """So that the site does not compute what would stay here."""
        return self._rules.wants_scores(*self._validation_of(task))

    @property
    def wants_quality(self) -> bool:
        """Of a model that the site has trained. Under the unit `site`, that model has no noise yet."""
        return not self.terms.noised and self.terms.policy.releases_scores and self.study.privacy.unit != "site"

    def quality(self, results: Results | None, signature: Signature) -> float | None:
        """From the statistics that could leave, so it tells no more than they would."""
        target = self.study.target
        statistics = self._rules.scores("", "", results, signature, final=False) if self.wants_quality else None
        if statistics is None:
            return None
        return target.quality(target.score(statistics, signature.outputs), self.study.strategy.quality_metric)

    def release(self, draft: drafts.Draft) -> Reply:
        rules = self._rules
        match draft:
            case drafts.Offer():
                return Described(self._offer(draft.signature), self._simulated())
            case drafts.SitesEnlisted():
                return Enlisted()
            case drafts.OtherModelScores():
                return ModelTried(self._coded("", "", draft.results, draft.signature, final=True))
            case drafts.Readiness():
                return rules.readiness(draft)._replace(protection=self._protection())
            case drafts.Measurements():
                return self._fingerprint(draft)
            case drafts.PlanAdopted():
                return Adopted(draft.study_hash)
            case drafts.WeightsHeld():
                return HasWeights(draft.held)
            case drafts.FeaturesReady():
                return Extracted()
            case drafts.FeatureSums():
                budget, policy = self.budget, self.terms.policy
                summed = noised_sums(draft, self._as_protected, budget) if budget else exact_sums(draft, policy)
                return Summed(*summed, self._protection(spent=True))
            case drafts.HeadScores() if not self.budget:
                coded = (self._coded("", "", one, draft.signature, draft.histograms) for one in draft.results)
                return HeadsTried(tuple(filter(None, coded)))
            case drafts.FirstModelNeeded():
                return Ready(None)
            case drafts.Parts():
                return Ready(rules.counts(draft), self._protection(), draft.unusable_gpu)
            case drafts.LocalUpdate():
                return self._update(draft)
            case drafts.Scores():
                return self._scores(draft)
            case drafts.ModelScores():
                return self._model_scores(draft)
            case _ if isinstance(draft, SecureSumReply):
                return draft
        raise RefusalError(Cause.UNPROTECTED, f"The gate has no rule for {type(draft).__name__}.")

    def compress(self, draft: drafts.LocalUpdate, released: Trained) -> Trained:
        """After the noise and the payment, so that the residual and the state hold nothing that is unpaid."""
        for name, (arrays, notes) in draft.state.items():
            draft.uplink.state.propose(draft.uplink.task.ticket, name, arrays, notes)
        return draft.uplink.compress(released)

    def send(self, reply: Reply) -> bytes:
        with open_database(self.home) as database:
            return record_sent(database, self.run, reply)

    @property
    def _rules(self) -> ExactRules | NoisedRules:
        if not self.terms.noised:
            return ExactRules(self.terms.policy, self.study.target)
        assert self.budget
        return NoisedRules(self.terms.policy, self._as_protected, self.budget)

    def _protection(self, spent: bool = False) -> Protection | None:
        """Call it after the reply's other fields are made, so that it counts what they spent."""
        unit, noised, smallest = self._as_protected.privacy.unit, self.terms.noised, self.terms.policy.smallest_cell
        covered = None if unit == "none" or not (noised or self.dataset.trains) else unit
        spending = self.budget.spending() if self.budget and (noised or spent) else None
        return Protection(covered, noised, smallest, spending) if covered or smallest > 1 else None

    def _simulated(self) -> SimulatedSplit | None:
        share = self.dataset.entry.share
        return SimulatedSplit(share.split, share.sites, share.alpha, share.seed) if share else None

    def _groups(self, draft: drafts.Subgroups | None) -> tuple[Group, ...]:
        if not draft:
            return ()
        rules = self._rules
        return tuple(exact_groups(draft, rules) if isinstance(rules, ExactRules) else noised_groups(draft, rules))

    def _offer(self, found: Signature) -> Signature:
        """Whether every patient has one class is a fact of the data, told only to a study that goes by it."""
        strategy = self.study.strategy
        told = (strategy.sbelm or strategy.per_patient) and not self._rules.hides_counts
        return found if told else found._replace(per_patient=bool(strategy.per_patient))

    def _fingerprint(self, draft: drafts.Measurements) -> Measured:
        """The model depends on it, so under differential privacy it gets noise even where scores do not."""
        rules = NoisedRules(self.terms.policy, self._as_protected, self.budget) if self.budget else self._rules
        statistics = rules.fingerprint(draft)
        coded: Coded | bytes = None
        if draft.hide:
            coded = draft.hide(statistics.table)
        elif statistics.table.any():
            coded = encode_statistics(statistics, fingerprint_layouts(draft.dimensions, draft.regions))
        return Measured(draft.machine, coded, statistics.noise, self._protection(spent=True))

    def _update(self, draft: drafts.LocalUpdate) -> Trained:
        task, rules, figures = draft.uplink.task, self._rules, draft.figures
        if self.budget:
            reply, figures = self.budget.release_update(task, draft.received, draft.update), {**figures, "loss": None}
        else:
            assert draft.update
            buffers = draft.update.buffers
            if rules.hides_counts:
                # BatchNorm counts its steps, and so the site's cases.
                pairs = zip(buffers, draft.received.buffers, strict=True)
                buffers = tuple(own if own.dtype.kind == "f" else received for own, received in pairs)
            reply = Trained(uncompressed(draft.update.delta), pack_exactly(buffers), None, None, None)
        validation = self._coded(*self._validation_of(task), draft.validation, draft.signature, final=False)
        spending = self.budget.spending() if self.budget else None
        told = rules.figures(figures, self.dataset.parts["train"]).get
        return Trained(
            reply.payload, reply.buffers, told("loss"), validation, told("quality"), told("error_without"), spending
        )

    def _scores(self, draft: drafts.Scores) -> Evaluated:
        final, key = draft.task.final, draft.task.model.digest.hex()

        def coded(results: Results | None, name: str = "") -> Coded:
            return self._coded(name, key, results, draft.signature, final)

        scored, groups = coded(draft.own.scored, TEST if final else LAST_VALIDATION), self._groups(draft.subgroups)
        paired_errors = tuple(
            (name, metric, value)
            for name, baseline in draft.baselines.items()
            for metric, value in self._rules.paired_errors(draft.own.scored, baseline.results).items()
        )
        own_model = draft.own_model() if final and self.releases_own_model else b""
        shared, tuning = coded(draft.shared), coded(draft.own.tuning)
        return Evaluated(scored, shared, tuning, self._protection(), groups, paired_errors, own_model)

    def _model_scores(self, draft: drafts.ModelScores) -> Appraised:
        task, rules = draft.task, self._rules
        cases = rules.scored_count(draft.cases, task.signature)
        coded = tuple(
            self._coded(name_of_test(place), hashlib.sha256(model.tensors).hexdigest(), results, task.signature, True)
            for place, (model, results) in enumerate(zip(task.models, draft.results, strict=True))
        )
        contrasts = rules.contrasts(draft.results, [model.thresholds for model in task.models])
        groups = self._groups(draft.subgroups)
        return Appraised(cases, coded, tuple(contrasts), self._protection(), groups, self._simulated())

    def _coded(self, name: str, key: str, results: Results | None, signature: Signature, final: bool) -> Coded:
        layouts = Scoring(self.study.target, signature.outputs).layouts(final)
        return encode_statistics(self._rules.scores(name, key, results, signature, final), layouts)

    def _validation_of(self, task: Train) -> tuple[str, str]:
        """The name and the key of the noised release that is due by this round."""
        due = [name for name, after in validation_rounds(self.study).items() if after < task.round]
        return due[-1] if due else "", task.model.digest.hex()
