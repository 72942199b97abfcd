"""Arms side by side: their means over seeds, their cost to reach a target, and their effect against a reference."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedward.errors import InputError
from fedward.evaluation.arms import SWEEP_FILE, Arm, arms_of, arms_of_sweep, require_one_task
from fedward.evaluation.ledger_view import metrics_of
from fedward.evaluation.means import Mean, mean_of
from fedward.evaluation.paired import paired_tests
from fedward.evaluation.record import RunRecord, saving
from fedward.ledger import Entered, ScoredPart
from fedward.metrics.intervals import cohens_h
from fedward.spreadsheet import csv_file
from fedward.study import Study

COMPARISON_FORMAT = 1
_TARGET_SHORTFALL = 0.05


@dataclass(frozen=True)
class Outcome:
    """One arm's line in the tables."""

    arm: Arm
    reference: Arm
    target: float | None
    within_sites: bool = False

    def scores(self, part: ScoredPart = "test") -> dict[str, Mean]:
        return _scores(self.arm, part, self.within_sites)

    @property
    def cohens_h(self) -> float | None:
        run = self.arm.runs[0]
        if not run.study.metrics[metric := run.metric].proportion:
            return None
        own, theirs = (_scores(arm, "test", self.within_sites).get(metric) for arm in (self.arm, self.reference))
        return cohens_h(own.mean, theirs.mean) if own and theirs and self.arm is not self.reference else None

    @cached_property
    def arrivals(self) -> list[dict[str, int]]:
        """For each run that reached the target: the first round at which it did, and the bytes until then."""
        arrivals = []
        for run in self.arm.finished if self.target is not None else ():
            moved, curve = run.bytes_so_far(), run.learning_curve(self.within_sites)
            if reached := [
                number for number in curve if number in moved and number and curve[number] >= (self.target or 0)
            ]:
                until = moved[min(reached)]
                arrivals.append({"rounds": min(reached), "up": until["up"], "bytes": until["up"] + until["down"]})
        return arrivals

    def to_target(self, cost: str) -> Mean | None:
        return mean_of(arrival[cost] for arrival in self.arrivals)

    @cached_property
    def traffic(self) -> dict[str, float]:
        """The mean of a run's."""
        moved = [run.bytes_moved() for run in self.arm.finished]
        rows = [
            {
                "up": one["up"],
                "down": one["down"],
                "up_ratio": one["up_uncompressed"] / (one["up"] or 1),
                "ratio": saving(one),
            }
            for one in moved
        ]
        return {name: statistics.fmean(row[name] for row in rows) for name in rows[0]} if rows else {}

    def as_json(self) -> dict[str, Any]:
        costs = {cost: self.to_target(cost) for cost in ("rounds", "up", "bytes")}
        return {
            "name": self.arm.name,
            "labels": list(self.arm.labels),
            "seeds": [run.study.seed for run in self.arm.finished],
            "unfinished": len(self.arm.runs) - len(self.arm.finished),
            **{part: {name: one._asdict() for name, one in self.scores(part).items()} for part in ("test", "external")},
            "reference": self.reference.name,
            "cohens_h": self.cohens_h,
            "target": self.target,
            "reached": len(self.arrivals),
            "to_target": {cost: one._asdict() for cost, one in costs.items() if one},
            "bytes": self.traffic,
        }


def _scores(arm: Arm, part: ScoredPart, within_sites: bool) -> dict[str, Mean]:
    tested = [metrics_of(scored, within_sites) for run in arm.finished if (scored := run.test(part))]
    means = {name: mean_of(one.get(name) for one in tested) for name in (tested or [{}])[0]}
    return {name: mean for name, mean in means.items() if mean}


@dataclass(frozen=True)
class Comparison:
    axes: Sequence[str]
    arms: Sequence[Arm]
    stated_target: float | None = None
    evaluations: Sequence[RunRecord] = ()
    """Runs that scored two models, and so hold paired tests."""

    @classmethod
    def read(cls, folders: Sequence[Path], target: float | None = None) -> "Comparison":
        sweeps = [folder for folder in folders if (folder / SWEEP_FILE).is_file()]
        for folder in (folder for folder in folders if not folder.is_dir()):
            raise InputError(f"{folder} is not a folder. Give the --out folders of runs, or of a sweep.")
        if len({folder.resolve() for folder in folders}) < len(folders):
            raise InputError("A run is given twice.")
        records = [RunRecord(folder) for folder in folders if folder not in sweeps]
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
        require_one_task((run.folder.name, run.study) for arm in arms for run in arm.runs)
        return cls(axes, arms, target, evaluations)

    @property
    def study(self) -> Study:
        """Any one's. All have the same target and metrics."""
        return self.arms[0].runs[0].study

    @property
    def metric(self) -> str:
        return self.arms[0].runs[0].metric

    @cached_property
    def within_sites(self) -> bool:
        """Where the sites of any arm have models of their own, every arm goes by the mean of its sites' scores."""
        return any(run.pools_different_models for arm in self.arms for run in arm.runs)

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
            best = mean_of(
                max(run.learning_curve(self.within_sites).values(), default=None) for run in reference.finished
            )
            target = self.stated_target
            if best and target is None:
                target = round(best.mean - _TARGET_SHORTFALL * abs(best.mean), 3)
            blocks[level] = [Outcome(arm, reference, target, self.within_sites) for arm in arms]
        return blocks

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for block in self.blocks.values() for outcome in block]

    def metrics_of(self, part: ScoredPart) -> list[str]:
        return list(dict.fromkeys(metric for outcome in self.outcomes for metric in outcome.scores(part)))

    def cautions(self) -> list[str]:
        runs, cautions = [run for arm in self.arms for run in arm.runs], []
        cautions += [f"{run.folder.name} did not finish, and is in no mean." for run in runs if not run.finished]
        cautions += dict.fromkeys(filter(None, (run.study.strategy.caution for run in runs)))
        splits = {(run.study.dataset, run.study.holdout.split, tuple(run.study.evaluation.sites)) for run in runs}
        seeds = {frozenset(run.study.seed for run in arm.finished) for arm in self.arms if arm.finished}
        if len(splits) > 1 or len(seeds) > 1:
            cautions.append("The arms differ in dataset, holdout or seeds, so they were not tested on the same cases.")
        if self.within_sites:
            cautions.append(
                "In some arms each site has a model of its own, so every score is the mean of the sites' scores, "
                "weighted by their cases. Pooling would reward a model for knowing its site's mix of labels."
            )
            if len({tuple(test.sites) for run in runs if (test := run.test())}) > 1:
                cautions.append(
                    "The arms were scored at different sites, so those means are not quite alike. "
                    "`evaluation.baselines: [local, pooled]` tests all three models at the same sites."
                )
        if len(self.arms) > 1 and any(len(own) == 1 for own in seeds):
            cautions.append("With one seed, a small difference between arms may be chance.")
        return cautions

    def pairs(self) -> list[tuple[RunRecord, RunRecord]]:
        """Each run with the reference's run of the same seed, which has the same test cases."""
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

    def names_in(self, evaluation: RunRecord) -> list[str]:
        """Of its two models."""
        known = {run.run: f"{arm.name}, seed {run.study.seed}" for arm in self.arms for run in arm.runs}
        return [known.get(one.run, f"{one.name} ({one.run})") for one in evaluation.entries(Entered)]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": COMPARISON_FORMAT,
            "metric": self.metric,
            "within_sites": self.within_sites,
            "axes": list(self.axes),
            "arms": [outcome.as_json() for outcome in self.outcomes],
            "paired": [
                {"models": self.names_in(one), "tests": [test.as_json() for test in paired_tests(one)]}
                for one in self.evaluations
            ],
            "cautions": self.cautions(),
        }

    def as_csv(self) -> bytes:
        """One row a run."""
        rows = []
        for arm in self.arms:
            for run in arm.runs:
                tests = {part: run.test(part) for part in ("test", "external")}
                rows.append(
                    {"folder": run.folder.name, "seed": run.study.seed, "finished": run.finished, "rounds": run.rounds}
                    | {
                        f"{part}_{name}": v
                        for part, one in tests.items()
                        if one
                        for name, v in metrics_of(one, self.within_sites).items()
                    }
                    | run.bytes_moved()
                )
        columns = list(dict.fromkeys(key for row in rows for key in row))
        labels = [arm.labels for arm in self.arms for _ in arm.runs]
        return csv_file(
            [[*self.axes, *columns], *([*own, *map(row.get, columns)] for own, row in zip(labels, rows, strict=True))]
        )
