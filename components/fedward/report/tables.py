"""A run's tables, as text. The terminal, the report, the model card and the dashboard each only lay them out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fedward.data.names import natural_key
from fedward.evaluation.results import BASELINE_NAMES, POPULATIONS, Bytes, Gain, Scores, SiteSummary
from fedward.evaluation.summary import RunSummary
from fedward.text.wording import byte_size, epsilon, figure, probability, withheld

NOTHING = figure(None)
_SIDES = {
    "local": ("Federated", "Alone"),
    "pooled": ("Federated", "Pooled"),
    "clinical": ("Both", "Predictors"),
    "image": ("Both", "Images"),
}
_NO_SCORE = "A dash means that too few patients were tested, or that a site withheld its scores or dropped out."


class Row(NamedTuple):
    cells: Sequence[str]
    total: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    words: int = 1
    """So many columns hold words, and the rest hold numbers."""
    note: str = ""
    paper: str = ""
    """Its name among the few tables of a paper, such as "patients". Without one it goes to the supplement."""

    def __bool__(self) -> bool:
        return bool(self.rows)


def from_columns(name: str, title: str, columns: Mapping[str, Sequence[str]], words: int = 1) -> Table:
    """A column that says nothing is left out, and so is a table in which only the first says anything."""
    kept = {heading: cells for heading, cells in columns.items() if set(cells) - {NOTHING, ""}}
    rows = list(map(Row, zip(*kept.values(), strict=True))) if len(kept) > 1 else []
    return Table(name, title, list(kept), rows, len(kept.keys() & list(columns)[:words]))


def in_order(summary: RunSummary) -> dict[str, SiteSummary]:
    return {site: summary.sites[site] for site in sorted(summary.sites, key=natural_key)}


def unit_of(summary: RunSummary) -> str:
    """Names what the counts of scored cases count."""
    noised = [own.noised for own in summary.sites.values() if own.role]
    if (summary.agreed and summary.agreed.per_patient) or (noised and all(noised)):
        return "patients"
    return cases_of(summary)


def cases_of(summary: RunSummary) -> str:
    """Names the study's cases."""
    if not summary.study.uses_images:
        return "cases"
    return "volumes" if summary.study.dimensions == 3 else "images"


def rule_of(summary: RunSummary) -> str | None:
    """Names how `fedward predict` goes from probabilities to a label. A number, a time or a mask has no such rule."""
    target, outputs = summary.study.target, summary.agreed.outputs if summary.agreed else []
    if target.dense or not target.activation:
        return None
    if target.stores_thresholds:
        return "each finding's own threshold"
    if len(outputs) == 2:
        return f"a threshold of 0.5 on the probability of “{outputs[1]}”"
    return "the grade nearest to the expected one" if target.ordered else "the most probable class"


def how_cross_validated(summary: RunSummary) -> str:
    folds = summary.study.holdout.folds
    how = "leaving out each site in turn" if folds == "sites" else f"in {folds} folds"
    return f"These pool the predictions of cross-validation, {how}: each is by a model that had not seen the patient."


class RunTables:
    """`full` has every metric, `headline` has the target's chief ones, and `brief` also fits a terminal."""

    def __init__(self, summary: RunSummary, detail: Literal["brief", "headline", "full"]) -> None:
        self._summary, self._found, self._detail = summary, summary.findings, detail
        self._metrics, self._target = summary.study.metrics, summary.study.target
        self.compared = list(dict.fromkeys((summary.metric, self._target.fairness_metric)))
        """The metrics in which gains, folds and subgroups are drawn."""

    def results(self) -> list[Table]:
        """Lists all that the run found, in the order in which it is read."""
        scores = map(self.scores, self._summary.scores)
        gains, subgroups = map(self.gains, self._found.baselines), map(self.subgroups, self._found.subgroups)
        first = self.models(), self.cross_validated()
        every = (*first, *scores, self.paired(), *gains, self.folds(), *subgroups)
        return [table for table in every if table]

    def scores(self, model: int) -> Table:
        summary, rows = self._summary, list[tuple[str, Scores | None, bool]]()
        parts = summary.parts(model)
        for part, own in parts.items():
            apart = part == "external"
            sites = [
                site
                for site, one in in_order(summary).items()
                if one.role and part != "shared_test" and summary.study.evaluation.only_at(site) == apart
            ]
            rows += [(site + " (evaluation only)" * apart, own.sites.get(site), False) for site in sites]
            if own.site_count > 1 or not apart:
                rows.append((own.pooled.name, own.pooled, part != "shared_test"))
        title = f"Model {'AB'[model]}: " * (len(summary.evaluated) > 1) + "Scores by site (95% CI)"
        title = "The final model's test scores by site (95% CI)" if self._found.out_of_fold else title
        keys = next(iter(parts.values())).pooled.test if parts and self._detail == "full" else None
        table = self._of_scores(f"scores-{model}", title, "Site", rows, keys=keys)
        name = "external-performance" if "external" in parts else ""
        return replace(table, paper=name if self._found.out_of_fold else "performance")

    def cross_validated(self) -> Table:
        """Where each site is a fold, this is the table of the folds too."""
        summary, found = self._summary, self._found.out_of_fold
        if not found:
            return Table("cross-validated", "", [], [])
        by_site, pooled = summary.study.holdout.folds == "sites", found.pooled
        sites = [site for site, own in in_order(summary).items() if own.role == "trains"]
        rows = [("Tested at " * by_site + site, found.sites.get(site), False) for site in sites]
        every = (pooled.test or {}) if self._detail == "full" else self._target.headline_metrics
        keys = [key for key in every if pooled.value(key) is not None]
        title, last = "Cross-validated scores by site (95% CI)", self._fold_mean(keys) * by_site
        # A terminal would break the long name within a word.
        rows.append(("All sites" if self._detail == "brief" else pooled.name, pooled, True))
        table = self._of_scores("cross-validated", title, "Site", rows, last, keys)
        return replace(table, note=f"{how_cross_validated(summary)} {table.note}".strip(), paper="performance")

    def folds(self) -> Table:
        shown = not (self._found.out_of_fold and self._summary.study.holdout.folds == "sites")
        rows = [(one.name, one if one.test else None, False) for one in self._found.folds.values()] * shown
        last = self._fold_mean(self._target.headline_metrics) * shown
        return self._of_scores("folds", "Scores by fold (95% CI)", "Fold", rows, last)

    def _fold_mean(self, keys: Iterable[str]) -> list[Row]:
        means = [self._metrics[key].spread(self._found.fold_mean.get(key)) for key in keys]
        return [Row(["Mean ± SD", "", *means], True)] if self._found.fold_mean else []

    def subgroups(self, population: str) -> Table:
        rows = [(one.name, one, False) for one in self.groups(population)]
        title = f"Scores by subgroup, on {POPULATIONS[population]} (95% CI)"
        table = self._of_scores(f"subgroups-{population}", title, "Group", rows, with_sites=self._detail == "full")
        note = f"{table.note} A group leaves out any site that withheld it as too small." * (self._detail == "full")
        return replace(
            table,
            note=note.strip() or table.note,
            paper="subgroups" * (population == next(iter(self._found.subgroups))),
        )

    def groups(self, population: str) -> list[Scores]:
        return [
            one.model_copy(update={"name": f"{attribute}: {one.name}"})
            for attribute, own in self._found.subgroups[population].items()
            for one in own.groups.values()
        ]

    def _of_scores(
        self,
        name: str,
        title: str,
        heading: str,
        rows: Sequence[tuple[str, Scores | None, bool]],
        last: Sequence[Row] = (),
        keys: Iterable[str] | None = None,
        with_sites: bool = False,
    ) -> Table:
        metrics = {key: self._metrics[key] for key in keys or self._target.headline_metrics}
        with_interval = (self._summary.metric,) if self._detail == "brief" else metrics

        def cells(scores: Scores | None) -> list[str]:
            if not (scores and scores.cases):
                return [NOTHING] * (1 + len(metrics))
            sites = [", ".join(scores.sites) if len(scores.sites) < 7 else str(len(scores.sites))] * with_sites
            intervals = {key: scores.intervals.get(key) for key in with_interval}
            figures = (metric.text(scores.value(key), intervals.get(key)) for key, metric in metrics.items())
            return [*sites, f"{scores.cases:,}", *figures]

        words = [heading, *["Sites"] * with_sites]
        headings = [*words, unit_of(self._summary).capitalize(), *(metric.name for metric in metrics.values())]
        lines = [Row([label, *cells(scores)], total) for label, scores, total in rows]
        notes = [_NO_SCORE] * any(row.cells[len(words)] == NOTHING for row in lines)
        if self._detail != "brief" and (rule := rule_of(self._summary)) and not self._target.stores_thresholds:
            notes.insert(0, f"All scores but the AUC are by {rule}.")
        return Table(name, title, headings, [*lines, *last], len(words), " ".join(notes))

    def baselines(self) -> Table:
        """Has the last row of each baseline's own table."""
        rows = [
            Row([BASELINE_NAMES[name], metric.name, *map(metric.text, one.means[key]), metric.interval(gain.estimate)])
            for name, one in self._found.baselines.items()
            for key in self.compared
            if (gain := one.gain.get(key)) and (metric := self._metrics[key])
        ]
        headings = ["Compared with", "Measure", "Model", "Baseline", "Difference (95% CI)"]
        tested = f"{test.pooled.cases:,} " if (test := self._summary.parts().get("test")) else ""
        note = (
            f"Both were scored on the final model's {tested}test {unit_of(self._summary)}. Each figure "
            "is the mean of the sites' own, weighted by their test cases, and so not that of all cases together."
        )
        return Table("baselines", "The model against its baselines", headings, rows, 2, note, "baselines")

    def gains(self, name: str) -> Table:
        baseline, (ours, other) = self._found.baselines[name], _SIDES[name]
        keys = self.compared if self._detail == "full" else self.compared[:1]

        def cells(gains: Mapping[str, Gain], both: Callable[[str], Sequence[float | None]]) -> Iterable[str]:
            for key in keys:
                yield from map(self._metrics[key].text, both(key))
                yield self._metrics[key].interval(gains[key].estimate if key in gains else None)

        rows = []
        for site, own in in_order(self._summary).items():
            if own.test and (theirs := baseline.sites.get(site)):
                pairs = {key: (own.test.get(key), theirs.test.get(key)) for key in keys}
                rows.append(Row([site, *cells(theirs.gain, pairs.__getitem__)]))
        means = cells(baseline.gain, lambda key: baseline.means.get(key, (None, None)))
        rows.append(Row(["Mean of all sites", *means], True))
        names, sides = [self._metrics[key].name for key in keys], (ours, other, "Difference")
        headings = [side + f", {one}" * (len(keys) > 1) for one in names for side in sides]
        model = "the federated model" if ours == "Federated" else "the full model"
        title = f"{BASELINE_NAMES[name]} against {model} ({' and '.join(names)}; 95% CI)"
        note = f"A difference is {model}'s score less the baseline's, on the site's own test cases."
        return Table(f"gains-{name}", title, ["Site", *headings], rows, note=note)

    def models(self) -> Table:
        evaluated = self._summary.evaluated
        columns = {
            "Model": list("AB"[: len(evaluated)]) if len(evaluated) > 1 else [],
            "Study": [one.name + f" ({one.traits})" * bool(one.traits) for one in evaluated],
            "Run": [one.run for one in evaluated],
            "SHA-256 of its file": [one.sha256 for one in evaluated if self._detail == "full"],
            "Round": [str(one.round) for one in evaluated],
        }
        return from_columns("models", "The scored model" + "s" * (len(evaluated) > 1), columns, words=4)

    @property
    def paired_metric(self) -> str:
        """The main metric or, in a run from before it was tested, the first of the target's that was."""
        tested = {test.statistic for test in self._found.paired}
        return next(key for key in (self._summary.metric, *self._metrics) if key in tested)

    def paired(self) -> Table:
        """Of many outputs it shows the mean and, in full, each one's first statistic. summary.json has the rest."""
        full, rows = self._detail == "full", []
        tests = [test for test in self._found.paired if test.pooled or full]
        whole = {test.statistic for test in tests if test.output is None}
        each = list(dict.fromkeys(test.statistic for test in tests if test.output))
        for test in tests:
            metric, main = self._metrics[test.statistic], test.pooled and test.statistic == self.paired_metric
            detailed = test.pooled and [test.statistic] == each[:1] and (full or self._target.dense)
            if test.output is None or test.statistic not in whole or detailed:
                a = None if metric.relative else test.first
                both = [str(test.patients), metric.text(a), metric.text(None if a is None else a + test.difference)]
                figures = *both * full, metric.text(test.difference, test.interval), probability(test.p)
                of = test.output or ("mean" if test.statistic in each else NOTHING)
                rows.append(Row([test.cohort, of, metric.name, *figures], main))
        headings = ["Cases", "Of", "Statistic", *["Patients", "A", "B"] * full, "B − A (95% CI)", "p"]
        return Table("paired", "Paired tests of model B against model A", headings, rows, 3, paper="paired-tests")

    def sites(self) -> Table:
        summary, strategy, more = self._summary, self._summary.study.strategy, self._detail != "brief"
        sites, weights = in_order(summary), summary.weights
        browsers = summary.study.browsers
        trained = browsers.sites if browsers.alone else [site for site, own in sites.items() if own.role != "evaluates"]
        sites = {site: own for site, own in sites.items() if site in trained or own.trouble}
        fairness = self._metrics[summary.fairness.metric if summary.fairness else summary.metric]

        def column(cell: Callable[[SiteSummary], str], shown: object = True) -> list[str]:
            return [cell(own) if own.role == "trains" or own.updates else NOTHING for own in sites.values() if shown]

        def contribution(own: SiteSummary) -> str:
            # A Shapley value is in the unit of the main score.
            text = self._target.main.text if strategy.probe_only else figure
            return text(own.contribution) + (f" ± {text(error)}" if (error := own.contribution_error) else "")

        by_patient = any(own.patients for own in sites.values())
        unit = (
            "patients"
            if by_patient
            else cases_of(summary)
            if summary.agreed and summary.agreed.per_patient
            else "cases"
        )

        def sizes(prefix: str, shown: object = True) -> list[str]:
            return column(lambda own: withheld(getattr(own, prefix + ("patients" if by_patient else "cases"))), shown)

        # A probe of patients weighs a site by those, and noise for single images does not count them.
        weighed = by_patient or not summary.study.pools_features
        columns = {
            "Site": list(sites),
            "Latest trouble": [own.trouble or "" for own in sites.values()],
            f"Training {unit}": sizes(""),
            f"Core set ({cases_of(summary)})" if by_patient else "Core set": column(
                lambda own: withheld(own.core_cases), more and strategy.core_set
            ),
            f"Validation {unit}": sizes("validation_", more),
            f"Test {unit}": sizes("test_", more),
            "Updates": column(lambda own: str(own.updates), more and not strategy.probe_only),
            "Weight": [figure(weights[site] or None) for site in sites if weighed],
            "Shapley value" if strategy.probe_only else "Contribution": column(contribution),
            "Last validation": column(lambda own: self._metrics[summary.metric].text(own.validation), more),
            f"Gain over alone ({fairness.name})": column(lambda own: fairness.text(own.gain), more),
            "Staleness": column(lambda own: figure(own.staleness, 1), more and strategy.schedule == "buffer"),
        }
        return from_columns("sites", "What each site brought", columns, words=2)

    def spending(self) -> Table:
        rows = [
            Row([site, spent.unit, epsilon(spent.epsilon), f"{spent.delta:g}", figure(spent.noise, 2)])
            for site, own in in_order(self._summary).items()
            if (spent := own.spent)
        ]
        title = "What each site spent on this run, by its own account"
        return Table("spending", title, ["Site", "For each", "ε", "δ", "Noise multiplier"], rows, words=2)

    def traffic(self) -> Table:
        summary = self._summary
        # A probe sends no tensors, and so has no ratio.
        savings = 2 * bool(summary.bytes.full)

        def row(name: str, moved: Bytes, total: bool = False) -> Row:
            saved = (byte_size(moved.full), f"{moved.saving:.1f}×") if moved.full else (NOTHING, NOTHING)
            return Row([name, *map(byte_size, (moved.up, moved.down, moved.moved)), *saved[:savings]], total)

        rows = [row(site, own.bytes) for site, own in in_order(summary).items() if own.bytes.moved]
        rows += [row("All sites", summary.bytes, total=not summary.subruns)] if rows else []
        if summary.subruns:
            up, down = sum(one.up for one in summary.subruns), sum(one.down for one in summary.subruns)
            rows.append(row("Folds and baselines", Bytes(up=up, down=down)))
            rows.append(row("In all", Bytes(up=up + summary.bytes.up, down=down + summary.bytes.down), True))
        headings = ["Site", "Up", "Down", "Both ways", *("At full precision", "Ratio")[:savings]]
        return Table("traffic", "The bytes of every task and reply", headings, rows)
