"""A dataset's privacy budget. Releases are stored as events, and ε is derived from them. None is ever removed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from fedward.privacy.accounting import Steps, calibrate, epsilon_of
from fedward.privacy.plan import PROBE
from fedward.site.database import SiteDatabase
from fedward.site.policy import Policy, RefusalError
from fedward.site.restores import STATED, require_settled
from fedward.site.sent_log import run_totals
from fedward.site.state import whole_run
from fedward.study.privacy import Privacy
from fedward.wire.causes import Cause

UPDATE = "update"
_SPENT_ON = "SELECT DISTINCT dataset FROM runs WHERE run IN (SELECT run FROM sent UNION SELECT run FROM spending)"


@dataclass(frozen=True)
class Release:
    run: str
    unit: str
    steps: Steps
    id: str
    kind: str
    """`UPDATE`, or the name of a statistic."""
    own: float = 1.0
    """The share of the noise's variance that the site itself added."""

    @property
    def alone(self) -> Steps:
        """If no other site added its share."""
        return self.steps._replace(noise=self.steps.noise * self.own**0.5)


def names_sharing(database: SiteDatabase, dataset: str) -> list[str]:
    """The other datasets that have had an image in common with this one."""
    rows = database.execute("SELECT other FROM shared_images WHERE dataset = ? AND other != dataset", [dataset])
    return sorted(other for (other,) in rows)


def names_not_compared(database: SiteDatabase, dataset: str) -> list[str]:
    """The other datasets that have spent budget, if the site has yet to look for this one's images among theirs."""
    if database.execute("SELECT 1 FROM shared_images WHERE dataset = ?", [dataset]).fetchone():
        return []
    rows = database.execute("SELECT DISTINCT dataset FROM runs JOIN spending USING (run) WHERE dataset != ?", [dataset])
    return sorted(other for (other,) in rows)


def releases_of(database: SiteDatabase, dataset: str, *others: str) -> list[Release]:
    """Under its own name, or under any that shares an image with it, or under `others`."""
    query = "SELECT spending.* FROM spending JOIN runs USING (run) WHERE dataset = ? ORDER BY spending.rowid"
    names = dataset, *names_sharing(database, dataset), *others
    rows = (row for name in names for row in database.execute(query, [name]))
    return [
        Release(r["run"], r["unit"], Steps(r["noise"], r["rate"], r["steps"]), r["release"], r["kind"], r["own"])
        for r in rows
    ]


def lifetime_epsilon(releases: Collection[Release], policy: Policy, *more: Steps) -> float:
    """Whatever their units: a release that protected less must not count for less."""
    return epsilon_of([*(one.steps for one in releases), *more], policy.max_delta)


@dataclass(frozen=True)
class RunSpending:
    run: str
    name: str
    unit: str
    updates: int
    epsilon: float | None
    """None for a run without differential privacy."""
    own_epsilon: float | None = None
    """Under shared noise: what the site's own share alone guarantees."""


@dataclass(frozen=True)
class Balance:
    epsilon: float
    delta: float
    limit: float | None
    runs: list[RunSpending]
    shared_with: list[str]
    """The other datasets whose spending counts here too."""
    own_epsilon: float | None = None
    """If any run had shared noise: the lifetime's ε, trusting no other site."""


def balances(database: SiteDatabase, policy: Policy, registered: Iterable[str]) -> dict[str, Balance]:
    """Also of datasets that are no longer registered. Runs compose to less than the sum of their ε."""
    totals, found = run_totals(database), {}
    for dataset in sorted({*registered, *(name for (name,) in database.execute(_SPENT_ON))}):
        releases, runs = releases_of(database, dataset), []
        for run in (run for run in totals if run.dataset == dataset):
            if own := [release for release in releases if release.run == run.run]:
                whole = epsilon_of((release.steps for release in own), policy.max_delta)
                updates = sum(one.kind == UPDATE or one.kind.startswith(PROBE) for one in own)
                runs.append(RunSpending(run.run, run.name, own[0].unit, updates, whole, _own_epsilon(own, policy)))
            elif run.updates:
                runs.append(RunSpending(run.run, run.name, "none", run.updates, None))
        for stated in (one for one in releases if one.kind == STATED and one.id == dataset):
            whole = epsilon_of([stated.steps], policy.max_delta)
            runs.append(RunSpending(stated.run, "(stated after a restore)", stated.unit, 0, whole))
        spent = lifetime_epsilon(releases, policy)
        sharing, alone = names_sharing(database, dataset), _own_epsilon(releases, policy)
        found[dataset] = Balance(spent, policy.max_delta, policy.max_lifetime_epsilon, runs, sharing, alone)
    return found


def _own_epsilon(releases: Collection[Release], policy: Policy) -> float | None:
    shared = any(one.own < 1 for one in releases)
    return epsilon_of((one.alone for one in releases), policy.max_delta) if shared else None


@dataclass(frozen=True)
class Account:
    """One run's access to the budget, within one transaction."""

    database: SiteDatabase
    policy: Policy
    dataset: str
    run: str
    whole: Sequence[Steps]
    """All that the run plans to release, with its folds and baselines."""
    epsilon_of: Callable[[tuple[Steps, ...], float], float]
    """The run asks for the same ε at every task, so it remembers the answer."""

    def kinds(self) -> Counter[str]:
        """The run's releases so far."""
        return Counter(kind for (kind,) in self.database.execute("SELECT kind FROM spending WHERE run = ?", [self.run]))

    def spent(self) -> list[Steps]:
        """By the run, with its folds and baselines."""
        releases = releases_of(self.database, self.dataset)
        return [one.steps for one in releases if whole_run(one.run) == whole_run(self.run)]

    def require_whole(self) -> None:
        require_settled(self.database)
        self._require(self._with_whole())

    def require_room(self, kind: str, steps: Steps, most: int) -> None:
        """Once it has begun, a run goes on for as long as its next release fits."""
        require_settled(self.database)
        if (made := self.kinds()[kind]) >= most:
            raise RefusalError(Cause.STUDY_SPENT, f"Run {self.run} has made all of its {made} releases ({kind}).")
        # The whole plan first: while no other run spends, that ε is already known.
        if (limit := self.policy.max_lifetime_epsilon) and not (self.whole and self._with_whole() <= limit):
            self._require(lifetime_epsilon(releases_of(self.database, self.dataset), self.policy, steps))

    def charge(self, kind: str, release: str, unit: str, steps: Steps, most: int, own: float = 1.0) -> None:
        """`release` names one use of the data. To send its result again costs nothing."""
        if not self.database.execute(
            "SELECT 1 FROM spending WHERE run = ? AND release = ?", (self.run, release)
        ).fetchone():
            self.require_room(kind, steps, most)
            self.database.execute(
                "INSERT INTO spending (run, release, kind, unit, noise, rate, steps, own)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (self.run, release, kind, unit, *steps, own),
            )

    def _with_whole(self) -> float:
        if not self.policy.max_lifetime_epsilon:
            return 0.0
        others = (
            one.steps for one in releases_of(self.database, self.dataset) if whole_run(one.run) != whole_run(self.run)
        )
        return self.epsilon_of((*others, *self.whole), self.policy.max_delta)

    def _require(self, needed: float) -> None:
        if (limit := self.policy.max_lifetime_epsilon) and needed > limit:
            message = f"Run {self.run} would bring {self.dataset} to ε = {needed:.2f}, past its lifetime's {limit:g}."
            raise RefusalError(Cause.BUDGET_SPENT, message)


@dataclass(frozen=True)
class Outlook:
    """What one more run of a study would do to its dataset's budget."""

    spent: float
    after: float | None
    """None for a study without differential privacy, which no budget can count."""
    limit: float | None


def outlook_for(releases: Collection[Release], policy: Policy, privacy: Privacy) -> Outlook:
    """It takes the run for one release that spends the study's whole ε, since the real plan depends on the data.

    DP-SGD's sampled steps reach that ε through rare large losses, and so add less to earlier runs than one release
    does. For the same reason they cost more than it at a δ below the study's own.
    """
    more = Steps(calibrate(privacy.epsilon, privacy.delta, 1, 1), 1, 1) if privacy.epsilon else None
    after = lifetime_epsilon(releases, policy, more) if more else None
    return Outlook(lifetime_epsilon(releases, policy), after, policy.max_lifetime_epsilon)


def growth_of(releases: Collection[Release], policy: Policy, runs: Sequence[str]) -> list[float]:
    """Returns the total after each of these runs in turn. The first total is that of all other runs."""
    return [
        lifetime_epsilon([one for one in releases if whole_run(one.run) not in runs[done:]], policy)
        for done in range(len(runs) + 1)
    ]
