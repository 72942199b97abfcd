"""Holds one run to the site's policy, decisions and budget. All are read afresh each time."""

from dataclasses import dataclass
from pathlib import Path

from fedward.causes import Cause
from fedward.privacy.plan import PrivacyPlan
from fedward.site.approvals import SHORT_HASH, decision_on, note_study
from fedward.site.budget import Account
from fedward.site.database import open_database
from fedward.site.policy import Policy, RefusalError
from fedward.study import Study


@dataclass(frozen=True)
class Guard:
    home: Path
    study: Study
    run: str

    def admit(self) -> Policy:
        """Raises `RefusalError`, or returns the terms on which the run may go on."""
        study = self.study
        with open_database(self.home) as database:
            stated = note_study(database, study)
            row = self.run, stated, study.name, study.dataset
            database.execute("INSERT OR IGNORE INTO runs (run, hash, name, dataset) VALUES (?, ?, ?, ?)", row)
            (began,) = database.execute("SELECT hash FROM runs WHERE run = ?", [self.run]).fetchone()
            approved = decision_on(database, stated)
        # The server names the run, and could otherwise reach what an unprotected study left in its folder.
        if began != stated:
            raise RefusalError(Cause.UNPROTECTED, f"Run {self.run} began with another study.")
        policy, short = Policy.read(self.home), stated[:SHORT_HASH]
        policy.require(study)
        if approved is False:
            raise RefusalError(Cause.REJECTED, f"The study {study.name} ({short}) was rejected.")
        if policy.require_approval and not approved:
            raise RefusalError(Cause.NOT_APPROVED, f"The study {study.name} awaits `fedward site approve {short}`.")
        return policy

    def require_room(self, plan: PrivacyPlan) -> None:
        with open_database(self.home) as database:
            Account(database, Policy.read(self.home), self.study.dataset, self.run, plan).require_room()

    def charge(self, plan: PrivacyPlan, sha256: str) -> int:
        with open_database(self.home) as database:
            return Account(database, Policy.read(self.home), self.study.dataset, self.run, plan).charge(sha256)
