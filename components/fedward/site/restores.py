"""A restored database may lack spending and answers, so the site begins no run until its steward has settled it."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fedward.errors import InputError
from fedward.machine.processes import account_name
from fedward.site.database import SiteDatabase, note_restore
from fedward.site.policy import Policy, RefusalError
from fedward.wire.causes import Cause

STATED = "stated"
"""The kind of a release that stands for all that a dataset spent since a backup."""
UNSETTLED = (
    "The site begins no run, and spends no ε, until its steward runs `fedward site settle --spent DATASET=ε`, "
    "with what each dataset has spent since, or `fedward site settle --accept-loss`."
)


@dataclass(frozen=True)
class Restore:
    source: str
    time: str
    settled: str | None
    account: str | None
    spent: dict[str, float | None]
    """What the steward stated for each dataset. None is a loss that was accepted."""

    @property
    def outcome(self) -> str:
        if not self.settled:
            return UNSETTLED
        stated = (f"{name} {'unknown' if spent is None else f'ε = {spent:g}'}" for name, spent in self.spent.items())
        return f"Spent since, as {self.account} stated on {self.settled[:10]}: {', '.join(stated) or 'nothing'}."


def restores_of(database: SiteDatabase) -> list[Restore]:
    rows = database.execute("SELECT source, time, settled, account, statement FROM restores ORDER BY rowid")
    return [Restore(source, time, at, by, json.loads(spent or "{}")) for source, time, at, by, spent in rows]


def note_new_machine(database: SiteDatabase) -> None:
    """An empty database would give a site that has lost its machine a whole new budget."""
    if not database.execute("SELECT 1 FROM restores UNION SELECT 1 FROM spending").fetchone():
        note_restore(database, "the site ran on another machine before, whose database is not here")


def require_settled_to_begin(database: SiteDatabase, run: str) -> None:
    """A new run's exact answers could be subtracted from those that the database has forgotten."""
    if not database.execute("SELECT 1 FROM runs WHERE run = ? AND scores IS NOT NULL", [run]).fetchone():
        require_settled(database)


def require_settled(database: SiteDatabase) -> None:
    if is_unsettled(database):
        raise RefusalError(Cause.RESTORED, f"The site's database was restored from an older copy. {UNSETTLED}")


def checked_epsilon(epsilon: float) -> float:
    if epsilon and not 0.001 <= epsilon <= 500:
        raise ValueError(epsilon)
    return epsilon


def settle(
    database: SiteDatabase, policy: Policy, registered: Collection[str], spent: Mapping[str, float], accept_loss: bool
) -> None:
    """Each stated ε is charged as one Gaussian release with that ε at the policy's δ."""
    from fedward.privacy.accounting import calibrate

    if not is_unsettled(database):
        raise InputError("There is no restore to settle.")
    charged = (name for (name,) in database.execute("SELECT DISTINCT dataset FROM runs JOIN spending USING (run)"))
    known = sorted({*registered, *charged})
    for name in spent.keys() - set(known):
        raise InputError(f"--spent {name}: there is no such dataset. There are: {', '.join(known) or 'none'}.")
    if (unstated := [name for name in known if name not in spent]) and not accept_loss:
        raise InputError(
            f"State what was spent on {', '.join(unstated)}, as in --spent {unstated[0]}=0, or add --accept-loss. "
            "Add up each run's ε since the backup, which the study lead has."
        )
    for name, epsilon in spent.items():
        if epsilon:
            run, noise = f"stated-{secrets.token_hex(3)}", calibrate(epsilon, policy.max_delta, 1, 1)
            database.execute("INSERT INTO runs (run, hash, name, dataset) VALUES (?, '', '', ?)", (run, name))
            database.execute(
                "INSERT INTO spending (run, release, kind, unit, noise, rate, steps) VALUES (?, ?, ?, ?, ?, 1, 1)",
                (run, name, STATED, policy.units[0], noise),
            )
    database.execute(
        "UPDATE restores SET settled = strftime('%Y-%m-%dT%H:%M:%SZ'), account = ?, statement = ?"
        " WHERE settled IS NULL",
        (account_name(), json.dumps({name: spent.get(name) for name in known})),
    )


def is_unsettled(database: SiteDatabase) -> bool:
    return bool(database.execute("SELECT 1 FROM restores WHERE settled IS NULL").fetchone())
