"""What the supervisor knows about a run. It is all on disk, so another process can take over."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from fedward.settings import RUN_ID, RunId
from fedward.site.signed_request import Asker, Voucher
from fedward.storage.files import read_document, write_atomically
from fedward.study import Study
from fedward.study.written import with_stated
from fedward.wire.causes import Cause

SUPERVISION_FILE = "supervision.json"
SUPERVISION_FORMAT = 1
QUEUED = "The job is in the server's queue."


class Supervision(BaseModel):
    format: int = SUPERVISION_FORMAT
    run: RunId
    study: Study
    stated: list[str] = Field(default_factory=list)
    """The study's keys that its author wrote."""
    sites: list[str]
    """Those invited."""
    lead: str = ""
    """The name that the sites' stewards see. A run of an earlier release has none."""
    voucher: Voucher = "kit"
    status: Literal["waiting", "running", "finished", "failed", "aborted"] = "waiting"
    detail: str = ""
    """What the run waits for, or why it ended, for people."""
    jobs: list[str] = Field(default_factory=list)
    """FLARE's ids. While the run is `running`, the last is its job."""
    left_out: list[str] = Field(default_factory=list)
    """The invited sites that were absent or paused when the last job began."""
    too_small: list[str] = Field(default_factory=list)
    """The invited sites that the run went on without, since they have too few patients to train."""
    refusals: dict[str, str] = Field(default_factory=dict)
    """Sites that would not deploy the last job, with their answers."""
    objections: dict[str, Cause] = Field(default_factory=dict)
    """Why sites would decline the run, by their last word."""
    reasons: dict[str, str] = Field(default_factory=dict)
    """For each site whose steward gave a reason, a sentence with the decision and that reason."""
    objections_expire: float | None = None
    """After this time, another job asks the sites whose objection only a job has brought back."""
    rows_before_job: int = 0
    fruitless_jobs: int = 0
    """The latest jobs in a row that committed no round."""
    heartbeats: dict[str, float] = Field(default_factory=dict)
    """By the server's clock. A site is back once it has sent a later one."""
    waiting_since: float | None = None
    abort_wanted: bool = False

    @field_validator("study", mode="before")
    @classmethod
    def _keep_stored_meaning(cls, study: Any) -> Any:
        return Study.from_stored(study) if isinstance(study, dict) else study

    @model_validator(mode="after")
    def _keep_stated_keys(self) -> Self:
        self.stated = self.stated or list(self.study.stated)
        self.study = with_stated(self.study, self.stated)
        return self

    @property
    def asker(self) -> Asker | None:
        return Asker(lead=self.lead, voucher=self.voucher, sites=tuple(self.sites)) if self.lead else None

    @property
    def expected(self) -> list[str]:
        """The sites that a job should have."""
        return [site for site in self.sites if site not in self.too_small]

    @property
    def over(self) -> bool:
        return self.status not in ("waiting", "running")

    @property
    def queued(self) -> bool:
        """Whether the run has a job that has yet to begin. To its supervisor it is `running`, and to people not."""
        return self.status == "running" and self.detail == QUEUED

    @property
    def awaiting(self) -> list[str]:
        """The sites whose stewards have yet to decide."""
        return (
            [] if self.over else sorted(site for site, cause in self.objections.items() if cause is Cause.NOT_APPROVED)
        )

    @property
    def paused(self) -> dict[str, Cause]:
        """The sites that cannot work now, and will later."""
        return {site: cause for site, cause in sorted(self.objections.items()) if cause.is_temporary}

    @classmethod
    def read(cls, folder: Path) -> Self:
        otherwise = f"{folder} is not the folder of a run on a server: it has no readable {SUPERVISION_FILE}."
        return read_document(folder / SUPERVISION_FILE, cls, SUPERVISION_FORMAT, otherwise)

    def write(self, folder: Path) -> None:
        write_atomically(folder / SUPERVISION_FILE, self.model_dump_json(indent=2).encode())


def is_kept_by_service(folder: Path) -> bool:
    """Only the admin service knows a run's id in time to name the folder in which it supervises the run."""
    return (folder / SUPERVISION_FILE).exists() and bool(re.fullmatch(RUN_ID, folder.resolve().name))
