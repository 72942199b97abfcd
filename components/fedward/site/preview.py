"""What a site says of a study that its lead is still checking. It asks nothing of the steward, and is recorded."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fedward.data.names import fold
from fedward.errors import InputError
from fedward.settings import Label
from fedward.site.approvals import last_decision
from fedward.site.database import SiteDatabase, open_database
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.policy import Policy, RefusalError
from fedward.site.registry import Registry
from fedward.site.restores import is_unsettled
from fedward.site.sent_log import record_check
from fedward.study import Study, parse_study, study_hash
from fedward.study.attributes import takes_data_for, takes_outcome
from fedward.study.model import MAX_CLASSES
from fedward.targets import TARGETS
from fedward.wire.causes import Cause

PREVIEW_COMMAND = "fedward_preview"


class ExceededLimit(BaseModel):
    """A site tells a limit only to a study that exceeds it."""

    key: Literal["epsilon", "delta"]
    value: float

    @classmethod
    def of(cls, policy: Policy, study: Study) -> Self:
        if policy.max_study_epsilon and (study.privacy.epsilon or 0) > policy.max_study_epsilon:
            return cls(key="epsilon", value=policy.max_study_epsilon)
        return cls(key="delta", value=policy.max_delta)

    def __str__(self) -> str:
        return f"allows a study at most {'ε' if self.key == 'epsilon' else 'δ'} = {self.value:g}"


class Check(BaseModel):
    study: dict[str, object]
    sites: list[str]
    """Those that the study would go to."""


class Preview(BaseModel):
    refusal: Cause | None = None
    """Why the policy would decline the study."""
    exceeded: ExceededLimit | None = None
    lifetime_epsilon: float | None = None
    """The dataset's limit over all studies, if this one alone asks for more."""
    forbidden_attributes: list[int] = []
    """They are places in `evaluation.subgroups`."""
    simulated: bool = False
    classes_checked: bool = False
    classes: Annotated[list[Label], Field(max_length=MAX_CLASSES)] = []
    """The data's own, where the study does not fit them."""

    def in_words(self, study: Study) -> Iterator[str]:
        """Says for the steward what each field tells."""
        if self.refusal is not None:
            yield f"This site would decline: {self.refusal}."
            yield from [f"The policy {self.exceeded}."] if self.exceeded else ()
            return
        yield f"The policy allows the study, and this site is {'simulated' if self.simulated else 'not simulated'}."
        if self.lifetime_epsilon:
            yield f"The policy allows ε = {self.lifetime_epsilon:g} over all studies of the dataset."
        if forbidden := [study.evaluation.attributes[place].name for place in self.forbidden_attributes]:
            yield f"The policy allows no figures by {', '.join(forbidden)}."
        if self.classes:
            yield f"The data has the classes {', '.join(self.classes)}."
        elif self.classes_checked:
            yield "The data's classes fit the study."


def answer_check(home: Path, site: str, check: Check, kinds: DatasetKinds) -> str:
    """Returns a `Preview` as JSON. A site that is not invited, or cannot record its answer first, says nothing."""
    if site not in check.sites:
        return ""
    study = parse_study(check.study)
    with suppress(RefusalError):
        with open_database(home) as database:
            found = _preview(home, database, site, study, kinds)
            record_check(database, study, answer := found.model_dump_json(), " ".join(found.in_words(study)))
        return answer
    return ""


def _preview(home: Path, database: SiteDatabase, site: str, study: Study, kinds: DatasetKinds) -> Preview:
    try:
        (policy := Policy.read(home)).require(study)
        entry = Registry.read(home).datasets.get(study.dataset)
    except RefusalError as refusal:
        if refusal.cause is Cause.EPSILON_TOO_GREAT:
            return Preview(refusal=refusal.cause, exceeded=ExceededLimit.of(policy, study))
        return Preview(refusal=refusal.cause)
    except InputError:
        return Preview(refusal=Cause.UNKNOWN_DATASET)
    found = Preview(
        forbidden_attributes=[n for n, one in enumerate(study.evaluation.attributes) if not policy.allows(one)],
        simulated=bool(entry and entry.share),
    )
    if (lifetime := policy.max_lifetime_epsilon) and (study.privacy.epsilon or 0) > lifetime:
        found.lifetime_epsilon = lifetime
    if _may_tell_classes(database, policy, study) and (names := _classes_that_must_fit(site, study, kinds)):
        found.classes_checked = True
        if not fits_classes(study, names):
            found.classes = names
            # The site's staff may have mended the labels since it looked.
            kinds.look_again(study.dataset)
    return found


def _may_tell_classes(database: SiteDatabase, policy: Policy, study: Study) -> bool:
    """Repeated checks would show when one patient brings a new class, so the policy must hide nothing of the kind."""
    is_open = (
        policy.smallest_cell == 1 and policy.release_counts and not (policy.require_approval or policy.require_unit)
    )
    last = last_decision(database, study_hash(study))
    return is_open and (not last or last.approved) and not is_unsettled(database)


def _classes_that_must_fit(site: str, study: Study, kinds: DatasetKinds) -> list[str]:
    """Returns none where a run could go on whatever they are.

    A cohort may leave a class out, findings may be passed over, and an exploration only reports a misfit.
    """
    target = study.target
    excused = study.cohort or target.multilabel or study.readiness == "only" or takes_outcome(target)
    kind = None if excused or not study.evaluation.trains_at(site) else kinds.known([study.dataset]).get(study.dataset)
    if not (kind and takes_data_for(target, TARGETS[kind.task])):
        return []
    # Bare numbers can count along the study's classes.
    counted = all(map(str.isdecimal, kind.classes)) and not all(map(str.isdecimal, study.classes or ()))
    return [] if counted else kind.classes


def fits_classes(study: Study, names: list[str]) -> bool:
    if not study.classes:
        try:
            return bool(study.target.arrange(names))
        except InputError:
            return False
    listed = [fold(name) in set(map(fold, study.classes)) for name in names]
    return any(listed) if study.target.multilabel else all(listed)
