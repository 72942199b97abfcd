"""A dataset's privacy budget. Releases are stored as events, and ε is derived from them. None is ever removed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fedward.causes import Cause
from fedward.privacy.accounting import Steps, epsilon_of
from fedward.privacy.plan import PrivacyPlan
from fedward.site.database import SiteDatabase
from fedward.site.policy import Policy, RefusalError
from fedward.site.sent import run_totals


@dataclass(frozen=True)
class Release:
    run: str
    unit: str
    steps: Steps
    sha256: str


def releases_of(database: SiteDatabase, dataset: str) -> list[Release]:
    rows = database.execute("SELECT spending.* FROM spending JOIN runs USING (run) WHERE dataset = ?", [dataset])
    return [Release(r["run"], r["unit"], Steps(r["noise"], r["rate"], r["steps"]), r["sha256"]) for r in rows]


def lifetime_epsilon(releases: Collection[Release], policy: Policy, *more: Steps) -> float:
    """Over the releases whose unit meets the policy's. The others give no guarantee for that unit."""
    return epsilon_of([*(one.steps for one in releases if one.unit in policy.units), *more], policy.max_delta)


@dataclass(frozen=True)
class RunSpending:
    run: str
    name: str
    unit: str
    updates: int
    epsilon: float | None
    """None for a run without differential privacy."""


@dataclass(frozen=True)
class Balance:
    epsilon: float
    delta: float
    limit: float | None
    runs: list[RunSpending]


def balances(database: SiteDatabase, policy: Policy, registered: Iterable[str]) -> dict[str, Balance]:
    """Also of datasets that are no longer registered. Runs compose to less than the sum of their ε."""
    totals, found = run_totals(database), {}
    for dataset in sorted({*registered, *(run.dataset for run in totals)}):
        releases, runs = releases_of(database, dataset), []
        for run in (run for run in totals if run.dataset == dataset):
            if own := [release for release in releases if release.run == run.run]:
                alone = epsilon_of((release.steps for release in own), policy.max_delta)
                runs.append(RunSpending(run.run, run.name, own[0].unit, len(own), alone))
            elif run.updates:
                runs.append(RunSpending(run.run, run.name, "none", run.updates, None))
        spent = lifetime_epsilon(releases, policy)
        found[dataset] = Balance(spent, policy.max_delta, policy.max_lifetime_epsilon, runs)
    return found


@dataclass(frozen=True)
class Account:
    """One run's access to the budget, within one transaction."""

    database: SiteDatabase
    policy: Policy
    dataset: str
    run: str
    plan: PrivacyPlan

    def require_room(self) -> None:
        """A run begins only if all of it fits. Once begun, it goes on for as long as its next release does."""
        releases = releases_of(self.database, self.dataset)
        others = [release for release in releases if release.run != self.run]
        if (made := len(releases) - len(others)) >= self.plan.releases:
            raise RefusalError(Cause.STUDY_SPENT, f"Run {self.run} has made all of its {made} releases.")
        if (limit := self.policy.max_lifetime_epsilon) is None:
            return
        # The whole plan first: while no other run spends, that ε is already known.
        needed = lifetime_epsilon(others, self.policy, self.plan.whole)
        if needed > limit and made:
            needed = lifetime_epsilon(releases, self.policy, self.plan.release)
        if needed > limit:
            message = f"Run {self.run} would bring {self.dataset} to ε = {needed:.2f}, past its lifetime's {limit:g}."
            raise RefusalError(Cause.BUDGET_SPENT, message)

    def charge(self, sha256: str) -> int:
        """Returns how many releases the run has made. To send the same noised update again costs nothing."""
        made = {release.sha256 for release in releases_of(self.database, self.dataset) if release.run == self.run}
        if sha256 not in made:
            self.require_room()
            self.database.execute(
                "INSERT INTO spending (run, sha256, unit, noise, rate, steps) VALUES (?, ?, ?, ?, ?, ?)",
                (self.run, sha256, self.plan.privacy.unit, *self.plan.release),
            )
        return len(made | {sha256})
