"""Arms side by side: their means over seeds, their cost to reach a target, and their effect against a reference."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from fedward.errors import InputError
from fedward.evaluation.arms import SWEEP_FILE, Arm, arms_of, arms_of_sweep, require_one_task
from fedward.evaluation.paired import paired_verdict
from fedward.evaluation.record import RunRecord
from fedward.evaluation.results import Interval, Metrics, PartScores
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import warnings_of
from fedward.metrics.intervals import Mean, cohens_h, mean_of
from fedward.study import Study
from fedward.text.spreadsheet import csv_file
from fedward.text.wording import Metric

COMPARISON_FORMAT = 1
_PREDICTED: dict[str, Any] = {
    "cohort": True,
    "classes": True,
    "regions": True,
    "outcome": {"column", "time", "event", "times"},
}
"""The keys that say what a score is of."""
_TARGET_SHORTFALL = 0.05
Part = Literal["folds", "test", "external"]


def part_of(run: RunSummary, part: Part) -> PartScores | None:
    return run.findings.out_of_fold if part == "folds" else run.parts().get(part)


def scores_of(run: RunSummary, part: Part, within_sites: bool) -> Metrics:
    own = part_of(run, part)
    return (own.site_mean if within_sites else own.pooled.test or {}) if own else {}


def curve_of(run: RunSummary, within_sites: bool) -> dict[int, float]:
    return run.curve("site_mean" if within_sites else "validation").means


@dataclass(frozen=True)
class Outcome:
    """One arm's line in the tables."""

    arm: Arm
    reference: Arm
    metric: Metric
    target: float | None
    within_sites: bool

    def scores(self, part: Part = "test", arm: Arm | None = None) -> dict[str, Mean]:
        tested = [own for run in (arm or self.arm).finished if (own := scores_of(run, part, self.within_sites))]
        return {key: mean for key in (tested or [{}])[0] if (mean := mean_of(one.get(key) for one in tested))}

    def interval(self, key: str, part: Part = "test") -> Interval | None:
        """Only a single run's pooled score has one."""
        runs = self.arm.finished
        own = part_of(runs[0], part) if len(runs) == 1 and not self.within_sites else None
        return own.pooled.intervals.get(key) if own else None

    @property
    def cohens_h(self) -> float | None:
        own, theirs = (self.scores("test", arm).get(arm.runs[0].metric) for arm in (self.arm, self.reference))
        has_one = self.metric.proportion and self.arm is not self.reference
        return cohens_h(own.mean, theirs.mean) if own and theirs and has_one else None

    @cached_property
    def arrivals(self) -> list[dict[str, float]]:
        """For each run that reached the target: the first round at which it did, and the bytes until then."""
        arrivals, sign = [], self.metric.sign
        for run in self.arm.finished if self.target is not None else ():
            up, moved, curve = run.curve("up").so_far, run.curve("moved").so_far, curve_of(run, self.within_sites)
            if at := next((n for n in curve if n and n in up and sign * curve[n] >= sign * (self.target or 0)), None):
                arrivals.append({"rounds": at, "up": up[at], "bytes": moved[at]})
        return arrivals

    def to_target(self, cost: str) -> Mean | None:
        return mean_of(arrival[cost] for arrival in self.arrivals)

    @cached_property
    def traffic(self) -> dict[str, float]:
        """Each figure is a mean over the arm's finished runs. The ratios are those of the study's own model."""
        rows = [
            {"up": run.bytes.up, "down": run.bytes.down, "subruns": run.subrun_bytes, "moved": run.moved}
            | {"up_ratio": run.bytes.up_uncompressed / (run.bytes.up or 1), "ratio": run.bytes.saving}
            | {"pretrained": run.pretrained_bytes}
            for run in self.arm.finished
        ]
        return {name: statistics.fmean(row[name] for row in rows) for name in rows[0]} if rows else {}

    def as_json(self) -> dict[str, Any]:
        costs = {cost: self.to_target(cost) for cost in ("rounds", "up", "bytes")}
        return {
            "name": self.arm.name,
            "labels": list(self.arm.labels),
            "seeds": [run.study.seed for run in self.arm.finished],
            "unfinished": len(self.arm.runs) - len(self.arm.finished),
            **{part: {name: one._asdict() for name, one in self.scores(part).items()} for part in get_args(Part)},
            "reference": self.reference.name,
            "cohens_h": self.cohens_h,
            "target": self.target,
            "reached": len(self.arrivals),
            "to_target": {cost: one._asdict() for cost, one in costs.items() if one},
            "bytes": self.traffic,
        }


@dataclass(frozen=True)
class Comparison:
    axes: Sequence[str]
    arms: Sequence[Arm]
    stated_target: float | None = None
    evaluations: Sequence[RunSummary] = ()
    """Runs that scored two models, and so hold paired tests."""

    def __post_init__(self) -> None:
        require_one_task((run.folder.name, run.study) for run in self.runs)
        if self.stated_target is not None and self.main.proportion and not 0 <= self.stated_target <= 1:
            raise InputError(f"--target: {self.main.name} lies between 0 and 1.")

    @classmethod
    def read(cls, folders: Sequence[Path], target: float | None = None) -> "Comparison":
        sweeps = [folder for folder in folders if (folder / SWEEP_FILE).is_file()]
        for folder in (folder for folder in folders if not folder.is_dir()):
            raise InputError(f"{folder} is not a folder. Give the --out folders of runs, or of a sweep.")
        if len({folder.resolve() for folder in folders}) < len(folders):
            raise InputError("A run is given twice.")
        records = [RunRecord(folder).run_summary for folder in folders if folder not in sweeps]
        evaluations = [record for record in records if record.study.evaluation.runs]
        runs = [record for record in records if record not in evaluations]
        for record in (record for record in evaluations if len(record.study.evaluation.runs) < 2):
            raise InputError(f"{record.folder} scored one model and trained none; its own report has the scores.")
        if len(sweeps) == 1 and not runs:
            axes, arms = arms_of_sweep(sweeps[0])
        elif runs := [*(run for sweep in sweeps for arm in arms_of_sweep(sweep)[1] for run in arm.runs), *runs]:
            axes, arms = arms_of(runs)
        else:
            raise InputError("Give the runs that trained the models too.")
        return cls(axes, arms, target, evaluations)

    @property
    def runs(self) -> list[RunSummary]:
        return [run for arm in self.arms for run in arm.runs]

    @property
    def main(self) -> Metric:
        return self.study.metrics[self.metric]

    @property
    def study(self) -> Study:
        """Any run's study will do, since all have the same target and metrics."""
        return self.arms[0].runs[0].study

    @property
    def metric(self) -> str:
        return self.arms[0].runs[0].metric

    @cached_property
    def within_sites(self) -> bool:
        """Where the sites of any arm have models of their own, every arm goes by the mean of its sites' scores."""
        return any(run.pools_different_models for run in self.runs)

    @cached_property
    def blocks(self) -> dict[str, list[Outcome]]:
        """With several axes, each level of the first is a block. A block's reference is its first arm with a result."""
        grouped = defaultdict(list)
        for arm in self.arms:
            grouped[arm.labels[0] if len(self.axes) > 1 else ""].append(arm)
        if all(len(arms) == 1 for arms in grouped.values()):
            grouped = defaultdict(list, {"": list(self.arms)})
        blocks = {}
        for level, arms in grouped.items():
            reference = next((arm for arm in arms if arm.finished), arms[0])
            pick, target = min if self.main.lower_is_better else max, self.stated_target
            best = mean_of(pick(curve_of(run, self.within_sites).values(), default=None) for run in reference.finished)
            if best and target is None:
                target = round(best.mean - self.main.sign * _TARGET_SHORTFALL * abs(best.mean), self.main.decimals)
            blocks[level] = [Outcome(arm, reference, self.main, target, self.within_sites) for arm in arms]
        return blocks

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for block in self.blocks.values() for outcome in block]

    @property
    def _same_split(self) -> bool:
        splits = {(run.study.dataset, run.study.holdout.split, tuple(run.study.evaluation.sites)) for run in self.runs}
        seeds = {frozenset(run.study.seed for run in arm.finished) for arm in self.arms if arm.finished}
        return len(splits) < 2 and len(seeds) < 2

    @property
    def pairable(self) -> bool:
        """Whether the sites could test the models against each other, on cases that none of them trained on."""
        tested = all(run.finished and "test" in run.parts() and not run.noised for run in self.runs)
        return (
            tested
            and self._same_split
            and len({run.study.model_dump_json(include=_PREDICTED) for run in self.runs}) < 2
        )

    def _title(self, arm: Arm) -> str:
        """In a sentence, a bare level such as 0.1 would say nothing."""
        levels = zip(self.axes, arm.labels, strict=True)
        return " · ".join(f"{axis}={label}" if "." in axis else label for axis, label in levels) or arm.name

    def verdict(self) -> Iterator[str]:
        """Says which arm did best. It ranks only scores that mean the same."""
        key, metric = self.metric, self.main
        if doubted := [
            self._title(arm) for arm in self.arms if any(w.grave for run in arm.runs for w in warnings_of(run))
        ]:
            yield f"At chance, or not shown to be of use: {'; '.join(doubted)}. Each run's own report says why."
        scored = [(own.mean, one) for one in self.outcomes if (own := one.scores().get(key))]
        if len(scored) < 2 or len(self.blocks) > 1:
            return
        (first, best), (second, other), *_ = sorted(scored, key=lambda pair: -metric.sign * pair[0])
        tested = {
            (run.study.seed, test.sites_digest, run.study.model_dump_json(include=_PREDICTED))
            for run in self.runs
            if (test := run.parts().get("test"))
        }
        if not self._same_split or len(tested) > len({seed for seed, *_ in tested}):
            yield "The runs are not ranked, since their data, labels, seed, holdout or sites differ."
        elif metric.text(first) == metric.text(second):
            both = f"{self._title(best.arm)} and {self._title(other.arm)}"
            yield f"{both} share the best test score ({metric.name}, {metric.text(first)})."
        else:
            figures = f"{metric.text(first)} against {metric.text(second)} for {self._title(other.arm)}"
            yield f"The best test score ({metric.name}) is that of {self._title(best.arm)}: {figures}."
            if (ours := best.interval(key)) and (theirs := other.interval(key)):
                overlap = max(ours[0], theirs[0]) <= min(ours[1], theirs[1])
                chance = "overlap, so that may be chance. A paired test is more sensitive."
                yield f"Their 95% intervals {chance if overlap else 'do not overlap.'}"

    def cautions(self) -> list[str]:
        runs = self.runs
        cautions = [
            f"{run.folder.name} {'did not finish' if run.ended else 'has not finished'}, and is in no mean."
            for run in runs
            if not run.finished
        ]
        cautions += dict.fromkeys(filter(None, (run.study.strategy.caution for run in runs)))
        if not self._same_split:
            cautions.append("The arms differ in dataset, holdout or seeds, so they were not tested on the same cases.")
        if len({run.study.outcome.model_dump_json(exclude={"range"}) for run in runs}) > 1:
            cautions.append(
                "The runs differ in their outcome or its times, so their scores do not mean the same. "
                "The headings are those of the first run."
            )
        if self.within_sites:
            cautions.append(
                "In some arms each site has a model of its own, so every score is the mean of the sites' scores, "
                "weighted by their cases. Pooling would reward a model for knowing its site's mix of labels."
            )
            if len({test.sites_digest for run in runs if (test := run.parts().get("test"))}) > 1:
                cautions.append(
                    "The arms were scored at different sites, so those means are not quite alike. "
                    "`evaluation.baselines: [local, pooled]` tests all three models at the same sites."
                )
        if len(self.arms) > 1 and any(len(arm.finished) == 1 for arm in self.arms):
            cautions.append("With one seed, a small difference between arms may be chance.")
        return cautions

    def pairs(self) -> list[tuple[RunSummary, RunSummary]]:
        """Pairs each run with the reference's run of the same seed, which has the same test cases."""
        pairs = [
            (first, second)
            for outcome in self.outcomes
            for first in (outcome.reference.finished if outcome.arm is not outcome.reference else ())
            for second in outcome.arm.finished
            if first.study.seed == second.study.seed
        ]
        if not pairs:
            raise InputError("--paired needs finished runs of different studies with the same seed.")
        return pairs

    def names_in(self, evaluation: RunSummary) -> list[str]:
        """Names the two models that it scored."""
        known = {run.run: f"{arm.name}, seed {run.study.seed}" for arm in self.arms for run in arm.runs}
        return [known.get(one.run, f"{one.name} ({one.run})") for one in evaluation.evaluated]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": COMPARISON_FORMAT,
            "metric": self.metric,
            "within_sites": self.within_sites,
            "axes": list(self.axes),
            "arms": [outcome.as_json() for outcome in self.outcomes],
            "paired": [
                {"models": self.names_in(one), "tests": [test.model_dump(mode="json") for test in one.findings.paired]}
                | {"verdict": list(paired_verdict(one))}
                for one in self.evaluations
            ],
            "verdict": list(self.verdict()),
            "cautions": self.cautions(),
        }

    def as_csv(self) -> bytes:
        """Each run has a row."""
        parts: tuple[Part, ...] = ("test", "external", "folds")
        rows = [
            {"folder": run.folder.name, "seed": run.study.seed, "finished": run.finished, "rounds": run.rounds}
            | {f"{part}_{key}": v for part in parts for key, v in scores_of(run, part, self.within_sites).items()}
            | dict(run.bytes, subrun_bytes=run.subrun_bytes)
            for run in self.runs
        ]
        columns = list(dict.fromkeys(key for row in rows for key in row))
        labels = [arm.labels for arm in self.arms for _ in arm.runs]
        return csv_file(
            [[*self.axes, *columns], *([*own, *map(row.get, columns)] for own, row in zip(labels, rows, strict=True))]
        )
