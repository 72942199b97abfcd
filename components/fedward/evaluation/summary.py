"""A run's summary, built row by row from its ledger. Every page, table, sentence and JSON body is a view of it."""

import hashlib
import statistics
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from fedward.evaluation.fairness import Correlation, correlate
from fedward.evaluation.results import PART_NAMES, Findings, PartScores, Scores, SiteSummary, SubrunBytes, Totals
from fedward.evaluation.scoring import site_mean
from fedward.storage import ledger
from fedward.study import Study
from fedward.study.written import with_stated
from fedward.targets import TARGETS

E = TypeVar("E")


class RunSummary(Totals):
    """`add` takes each row, and `fedward.evaluation.conclusion` then fills in the intervals and the findings."""

    started: ledger.Started
    planned: ledger.Planned | None = None
    agreed: ledger.Agreed | None = None
    ended: ledger.Ended | None = None
    begun: datetime | None = None
    latest: datetime | None = None
    seconds: float = 0.0
    """It leaves out the time for which an interrupted run stood still."""
    rounds: int = 0
    round_begun: datetime | None = None
    pace: float | None = None
    """The seconds that a round has lately taken."""
    extracted: float | None = None
    """The share of cases whose features a probe has computed."""
    subrun: str | None = None
    """The fold or baseline that is being trained."""
    subruns: list[SubrunBytes] = Field(default_factory=list)
    pretrained_sha256: str | None = None
    started_from: list[ledger.StartedFrom] = Field(default_factory=list)
    noised: bool = False
    """Whether any site noises its counts and scores."""
    sites: dict[str, SiteSummary] = Field(default_factory=dict)
    simulated: dict[str, ledger.Simulated] = Field(default_factory=dict)
    evaluated: list[ledger.EvaluatedModel] = Field(default_factory=list)
    scores: dict[int, dict[ledger.ScoredPart, PartScores]] = Field(default_factory=dict)
    """They are listed by the model's place in `evaluated`. A run that trains has only model 0."""
    readiness: ledger.Readiness | None = None
    profile: ledger.Profiled | None = None
    explored: ledger.Explored | None = None
    probed: ledger.Probed | None = None
    predictors: ledger.PredictorsAgreed | None = None
    components: ledger.ComponentsChosen | None = None
    fairness: ledger.Fairness | None = None
    correlation: Correlation | None = None
    findings: Findings = Field(default_factory=Findings)
    statistics: list[Any] = Field(default_factory=list, exclude=True)
    """The rows with the sites' final statistics. They are large, and only the conclusion and the report need them."""
    folder: Path = Field(default=Path(), exclude=True)

    @property
    def run(self) -> str:
        return self.started.run

    @cached_property
    def submitted(self) -> Study:
        return with_stated(Study.from_stored(self.started.study), self.started.stated)

    @cached_property
    def study(self) -> Study:
        """The study as it ran, which is the plan once a recipe has made one."""
        return Study.from_stored(self.planned.study) if self.planned else self.submitted

    @property
    def metric(self) -> str:
        return TARGETS[self.started.study["task"]].main_metric

    @property
    def finished(self) -> bool:
        return bool(self.ended and self.ended.status == "finished")

    @property
    def selected_round(self) -> int | None:
        return self.ended.selected_round if self.ended else None

    @property
    def kept_probe(self) -> bool:
        """Whether validation preferred the probe for segmentation to every round of the network."""
        return self.study.weighs_probe and self.selected_round == 0

    @property
    def trains(self) -> bool:
        return not (self.study.evaluation.runs or self.study.readiness == "only")

    @property
    def seconds_left(self) -> float:
        return (self.pace or 0) * max(self.study.training.rounds - self.rounds, 0)

    @property
    def subrun_bytes(self) -> int:
        return sum(one.up + one.down for one in self.subruns)

    @property
    def moved(self) -> int:
        """All bytes that the run moved, both ways, with its folds and baselines."""
        return self.bytes.moved + self.subrun_bytes

    @property
    def weights(self) -> dict[str, float]:
        """Each site's share of all the weight that was given out."""
        return {site: own.weight_sum / (self.weight_sum or 1) for site, own in self.sites.items()}

    @property
    def pools_different_models(self) -> bool:
        """Such a pooled score rewards each model for knowing its own site's mix of labels. A mean over cases cannot."""
        return self.personalised() and not self.study.target.averages_cases

    def personalised(self, model: int = 0) -> bool:
        """Whether the sites' test scores are of models of their own."""
        if self.evaluated:
            return self.evaluated[model].personalised
        study = self.study
        # Under differential privacy, fine-tuned models' scores stay at the sites.
        return study.strategy.keep_local != "none" if study.privacy.differential else study.strategy.personalised

    def parts(self, model: int = 0) -> dict[ledger.ScoredPart, PartScores]:
        return {part: own for part in PART_NAMES if (own := self.scores.get(model, {}).get(part))}

    def rows_of(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.statistics if isinstance(entry, kind)]

    def site(self, name: str) -> SiteSummary:
        """Adds the site if it is new."""
        return self.sites.get(name) or self.sites.setdefault(name, SiteSummary())

    def add(self, row: ledger.Row) -> None:
        if self.latest and not isinstance(row.entry, ledger.Resumed):
            self.seconds += (row.time - self.latest).total_seconds()
        if self.findings.concluded:
            self.findings = Findings()
        self.latest = row.time
        match entry := row.entry:
            case ledger.Transfer():
                self._add_transfer(entry)
            case ledger.Contribution():
                self._add_contribution(entry)
            case ledger.Spent():
                self._add_spent(entry)
            case ledger.Scored(part="validation"):
                self._add_validation(entry)
            case ledger.Scored():
                self._add_scores(entry)
            case ledger.Committed():
                if self.round_begun:
                    seconds = (row.time - self.round_begun).total_seconds()
                    self.pace = seconds if self.pace is None else 0.8 * self.pace + 0.2 * seconds
                self.rounds, self.round_begun = entry.round, row.time
            case ledger.Started():
                self.started, self.begun = entry, row.time
            case ledger.Resumed():
                self.ended = self.round_begun = None
            case ledger.Ended():
                self.ended = entry
            case ledger.Planned():
                self.planned = entry.model_copy(update={"task": ""})
                vars(self).pop("study", None)
            case ledger.Agreed():
                self.agreed = entry
            case ledger.Readiness():
                self.readiness = entry
            case ledger.Profiled():
                self.profile = entry
            case ledger.Explored():
                self.explored, self.extracted = entry, None
                self._add_pretrained(entry.sent)
            case ledger.ComponentsChosen():
                self.components = entry
            case ledger.EvaluatedModel():
                self.evaluated.append(entry)
            case ledger.Simulated():
                self.simulated[entry.site] = entry
            case ledger.Extracting():
                self.extracted = entry.share
            case ledger.Pretrained():
                self.pretrained_sha256, self.started_from = entry.sha256, entry.earlier
                self._add_pretrained(entry.sent)
            case ledger.PredictorsAgreed():
                self.predictors = entry
            case ledger.Probed():
                self.probed = entry
                for site in entry.sites_left_out:
                    self.site(site).left_out_of_probe = True
                for site, error in (entry.shapley_errors or {}).items():
                    self.site(site).contribution_error = error
            case ledger.Joined():
                counts = entry.model_dump(exclude={"kind", "site"})
                self._update_site(entry.site, role="trains", **counts)
                # A clinic states its count in the middle of a round.
                if not (self.round_begun and entry.site in self.submitted.browsers.sites):
                    self.round_begun = row.time
            case ledger.ExternalSite():
                counts = dict.fromkeys(("cases", "core_cases", "validation_cases"), 0)
                self._update_site(entry.site, role="evaluates", test_cases=entry.cases, **counts)
            case ledger.Protected():
                self.site(entry.site).protection = entry
                self.noised |= entry.noised
            case ledger.UnusableGpu():
                self.site(entry.site).unusable_gpu = True
            case ledger.DataChecked():
                self.site(entry.site).data_warnings = entry.warnings
            case ledger.WithoutOutcome():
                self.site(entry.site).without_outcome = entry.cases
            case ledger.Selected():
                self._update_site(entry.site, selected=entry, without_outcome=entry.without_outcome)
            case ledger.Trouble():
                self.site(entry.site).trouble = f"{entry.outcome}: {entry.cause}"
                if entry.outcome == "left out" and not entry.round:
                    self.site(entry.site).left_out = entry.cause
                for totals in (self, self.site(entry.site)):
                    totals.troubles += 1
            case ledger.Fairness():
                self._add_fairness(entry)
            case ledger.SubrunBegun():
                self.subrun = entry.name
            case ledger.SubrunScored():
                moved = SubrunBytes(number=row.number, time=row.time, task=entry.name, up=entry.up, down=entry.down)
                self.subrun, self.subruns = None, [*self.subruns, moved]
                self.statistics.append(entry)
            case (
                ledger.Tallied()
                | ledger.Grouped()
                | ledger.Paired()
                | ledger.PairedErrors()
                | ledger.ThresholdsChosen()
            ):
                self.statistics.append(entry)

    def _update_site(self, name: str, **fields: Any) -> None:
        self.sites[name] = self.site(name).model_copy(update=fields)

    def _add_pretrained(self, sent: dict[str, int]) -> None:
        for site, size in sent.items():
            for totals in (self, self.site(site)):
                totals.pretrained_bytes += size

    def _add_transfer(self, entry: ledger.Transfer) -> None:
        for moved in (self.bytes, self.site(entry.site).bytes):
            moved.up += entry.up
            moved.down += entry.down
            moved.up_uncompressed += entry.up_uncompressed
            moved.down_uncompressed += entry.down_uncompressed
        full = entry.up_uncompressed + entry.down_uncompressed
        self.plot(entry.round, {"up": entry.up, "moved": entry.up + entry.down, "full": full})

    def _add_contribution(self, entry: ledger.Contribution) -> None:
        own = self.site(entry.site)
        own.trouble = None
        own.plot(entry.round, {"weight": entry.weight, "agreement": entry.agreement})
        for totals in (self, own):
            totals.updates += 1
            totals.weight_sum += entry.weight
            totals.staleness_sum += entry.staleness
            totals.plot(entry.round, {"loss": entry.loss, "staleness": entry.staleness})

    def _add_spent(self, entry: ledger.Spent) -> None:
        own = self.site(entry.site)
        if entry.epsilon >= (own.epsilon or 0):
            own.spent = entry
        for totals in (self, own):
            before = totals.epsilon or 0.0
            totals.epsilon = max(before, entry.epsilon)
            totals.plot(entry.round, {"epsilon": totals.epsilon - before})

    def _add_validation(self, entry: ledger.Scored) -> None:
        metric, values = self.metric, []
        for site, score in entry.sites.items():
            own = self.site(site)
            own.validated, own.validation = True, score.metrics.get(metric)
            own.plot(entry.round, {"validation": own.validation})
            values += [] if own.validation is None else [own.validation]
        self.validation, mean = entry.pooled.metrics.get(metric), site_mean(entry.sites).get(metric)
        spread = statistics.stdev(values) if len(values) > 1 else None
        self.plot(entry.round, {"validation": self.validation, "site_mean": mean, "spread": spread})

    def _add_scores(self, entry: ledger.Scored) -> None:
        # A site that noises its scores holds out other patients.
        tested = sorted((site, self.site(site).noised) for site in entry.sites)
        self.scores.setdefault(entry.model, {})[entry.part] = PartScores(
            pooled=Scores.of(PART_NAMES[entry.part], list(entry.sites), entry.pooled),
            sites={site: Scores.of(site, [site], score) for site, score in entry.sites.items()},
            site_mean=site_mean(entry.sites),
            site_count=len(entry.sites),
            sites_digest=hashlib.sha256(repr(tested).encode()).hexdigest(),
            regions=entry.pooled.regions,
        )
        if entry.model == 0 and entry.part != "shared_test":
            self.test = entry.pooled.metrics if entry.part == "test" else self.test
            for site, score in entry.sites.items():
                self.site(site).test = score.metrics

    def _add_fairness(self, entry: ledger.Fairness) -> None:
        if entry.gains is not None:
            # The first release stored Pearson's correlation.
            self.correlation = correlate(entry.contributions, entry.gains, self.weights)
            entry = entry.model_copy(update={"correlation": self.correlation.value})
        self.fairness = entry
        for site, own in self.sites.items():
            own.contribution, own.gain = entry.contributions.get(site), (entry.gains or {}).get(site)
