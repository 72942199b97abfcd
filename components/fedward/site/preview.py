"""What a site says of a study that its lead is still checking. It is not shown to the steward, and nothing is kept."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fedward.data.names import fold
from fedward.errors import InputError
from fedward.settings import Label
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.policy import Policy, RefusalError
from fedward.site.registry import Registry
from fedward.study import Study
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


def preview_of(home: Path, study: Study, kinds: DatasetKinds) -> Preview:
    """It tells of the data only where no approval is needed, since any run would then be told the same."""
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
    kind = None if policy.require_approval else kinds.known([study.dataset]).get(study.dataset)
    if kind and kind.classes and not takes_outcome(study.target) and takes_data_for(study.target, TARGETS[kind.task]):
        found.classes_checked = True
        if not fits_classes(study, kind.classes):
            found.classes = kind.classes
            # The site's staff may have mended the labels since it looked.
            kinds.look_again(study.dataset)
    return found


def fits_classes(study: Study, names: list[str]) -> bool:
    """Says no only where the run is sure to fail. A cohort may leave a class out, and findings may be passed over."""
    if not study.classes:
        try:
            return bool(study.cohort or study.evaluation.runs or study.target.arrange(names))
        except InputError:
            return False
    listed = [fold(name) in set(map(fold, study.classes)) for name in names]
    return any(listed) if study.cohort or study.target.multilabel else all(listed)
