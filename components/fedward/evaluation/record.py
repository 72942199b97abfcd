"""A run as its ledger tells it, and its summary."""

from typing import Any

from fedward.evaluation.cohorts import cohorts_of
from fedward.evaluation.fairness import correlate
from fedward.evaluation.ledger_view import LedgerView
from fedward.evaluation.paired import paired_tests
from fedward.evaluation.prediction_sets import sets_as_json
from fedward.evaluation.scoring import site_mean
from fedward.evaluation.subgroups import subgroups_as_json
from fedward.evaluation.subruns import subruns_as_json
from fedward.evaluation.warnings import warnings_of
from fedward.ledger import (
    Appraising,
    ComponentsChosen,
    Entered,
    Fairness,
    Joined,
    Planned,
    Pretrained,
    Probed,
    Readiness,
    Simulated,
    Trouble,
)

SUMMARY_FORMAT = 1


class RunRecord(LedgerView):
    def summary(self) -> dict[str, Any]:
        ended = self.ending
        summary = {
            "format": SUMMARY_FORMAT,
            "run": self.run,
            "status": ended.status if ended else "running",
            "cause": ended.cause if ended else None,
            "rounds": self.rounds,
            "selected_round": ended.selected_round if ended else None,
            "stopped_early": bool(ended and ended.stopped_early),
            "seconds": round(self.seconds, 1),
            **self._scores(0),
            "sites": self._sites(),
            "bytes": self.bytes_moved(),
            "fairness": self._fairness(),
            "troubles": len(self.entries(Trouble)),
            "warnings": warnings_of(self),
        }
        if test := self.test():
            summary["site_mean"] = site_mean(test.sites)
        if simulated := self.last(Simulated):
            summary["simulated"] = simulated.model_dump(exclude={"kind", "site"})
        summary |= subruns_as_json(self) | subgroups_as_json(self) | sets_as_json(self)
        if planned := self.last(Planned):
            summary["plan"] = planned.model_dump(include={"minutes", "megabytes", "gpu_megabytes"})
        if delivered := self.entries(Pretrained):
            summary["pretrained"] = {
                "sha256": delivered[0].sha256,
                "bytes": sum(sum(row.sent.values()) for row in delivered),
            }
        if probed := self.last(Probed):
            summary["probe"] = probed.model_dump(exclude={"kind", "sites"})
        if chosen := self.last(ComponentsChosen):
            summary["largest_component"] = list(chosen.gains)
        if readiness := self.last(Readiness):
            summary["readiness"] = readiness.model_dump(exclude={"kind"})
        if entered := self.entries(Entered):
            summary["models"] = [one.model_dump(exclude={"kind"}) | self._scores(n) for n, one in enumerate(entered)]
        if tests := paired_tests(self):
            summary["paired"] = [test.as_json() for test in tests]
        return summary

    def _fairness(self) -> dict[str, Any] | None:
        if not (fairness := self.last(Fairness)):
            return None
        shown = fairness.model_dump(exclude={"kind", "contributions"})
        if fairness.gains is not None:
            value, interval, reason = correlate(fairness.contributions, fairness.gains, self.weights())
            shown["correlation"] = value
            shown |= {"correlation_interval": list(interval)} if interval else {"no_correlation": reason}
        return shown

    def _scores(self, model: int) -> dict[str, Any]:
        cohorts, scores = cohorts_of(self, model), dict[str, Any](test=None)
        for part in ("test", "shared_test", "external"):
            if scored := self.test(part, model):
                scores[part] = scored.pooled.metrics
        if (test := self.test("test", model)) and test.pooled.regions:
            scores["regions"] = test.pooled.regions
        if cohorts:
            scores["details"] = {part: cohort.as_json() for part, cohort in cohorts.items()}
        return scores

    def _sites(self) -> dict[str, dict[str, Any]]:
        fairness, weights, spent = self.last(Fairness), self.weights(), self.spent()
        units, protection = self.privacy_units(), self.protection()
        parts = (self.test(), self.test("external"))
        scores = {site: score for scored in parts if scored for site, score in scored.sites.items()}
        counts = {row.site: row.model_dump(exclude={"kind", "site"}) for row in self.entries(Joined)}
        for row in self.entries(Appraising):
            counts[row.site] = {"cases": 0, "core_cases": 0, "validation_cases": 0, "test_cases": row.cases}
        return {
            site: own
            | {
                "weight": weights.get(site, 0.0),
                "contribution": fairness.contributions.get(site) if fairness else None,
                "privacy_unit": units.get(site),
                "noised": site in protection and protection[site].noised,
                "epsilon": spent[site].epsilon if site in spent else None,
                "test": scores[site].metrics if site in scores else None,
            }
            for site, own in counts.items()
        }


def saving(moved: dict[str, int]) -> float:
    """How many times fewer bytes moved, both ways together, than full precision would have taken."""
    return (moved["up_uncompressed"] + moved["down_uncompressed"]) / max(moved["up"] + moved["down"], 1)
