"""How the probe's sums over the training cases leave: exact, with the site's own noise, or with a share of noise."""

from typing import NamedTuple

import numpy as np

from fedward.causes import Cause
from fedward.metrics.disclosure import distinct
from fedward.privacy.noise import with_noise
from fedward.privacy.plan import name_of_stage
from fedward.privacy.shared_noise import grid_step, margin_of, on_grid, share_deviation, with_discrete_noise
from fedward.probe.discriminant import moments_of
from fedward.probe.head import pack_floats
from fedward.probe.queries import Units
from fedward.site.gate import drafts
from fedward.site.gate.run_budget import RunBudget
from fedward.site.policy import Policy, RefusalError
from fedward.study import Study
from fedward.targets import LabelTarget
from fedward.update import Array


class Released(NamedTuple):
    values: bytes
    noise: float


def exact_sums(draft: drafts.FeatureSums, policy: Policy) -> Released:
    """Labels of fewer patients than the smallest cell are left out. A secure sum hides none that one site has alone."""
    if draft.task.query or draft.task.stage:
        raise RefusalError(Cause.UNPROTECTED, "Without differential privacy, the probe has only one sum.")
    target, smallest = draft.shapes.target, policy.smallest_cell
    assert isinstance(target, LabelTarget)
    patients = np.array([case.patient for case in draft.cases])
    kept = target.scorable(draft.truth, patients, smallest) & (distinct(patients) >= smallest)
    marks = draft.marks[kept]
    for column in marks.T if target.several else ():
        if any(0 < distinct(patients[kept][column == value]) < smallest for value in (1, 0, -1)):
            column[:] = -1
    return Released(_packed(draft, moments_of(draft.features[kept], marks)), 0.0)


def noised_sums(draft: drafts.FeatureSums, study: Study, budget: RunBudget) -> Released:
    """`study` has the unit that the site's data allows."""
    name, query = name_of_stage(draft.task.stage), draft.task.query
    if not (query and name in budget.statistics):
        raise RefusalError(Cause.UNPROTECTED, "Under differential privacy, the probe has only its planned sums.")
    units = [case.id if study.privacy.unit == "sample" else case.patient for case in draft.cases]
    whose = np.unique(units, return_inverse=True)[1]
    sums = Units(draft.shapes, draft.features, draft.marks, whose).sum(query, draft.task.parameters)
    noise = budget.statistics[name]
    if study.privacy.noise == "own":
        noised = budget.release(name, draft.key, lambda _: with_noise(sums, noise))
        return Released(_packed(draft, _paid(noised)), noise)
    assert draft.hidden
    honest = margin_of(study, len(draft.hidden.cohort)).honest
    deviation = share_deviation(noise, honest, sums.size)
    # In two sums with different sites, the same share would leave their difference with too little noise.
    key = " ".join([draft.key, *draft.hidden.cohort])
    integers = budget.release(name, key, lambda _: with_discrete_noise(on_grid(sums), deviation), 1 / honest)
    return Released(draft.hidden.hide(_paid(integers)), deviation * grid_step(sums.size))


def _paid(values: Array | None) -> Array:
    if values is None:
        raise RefusalError(Cause.STUDY_SPENT, "This stage of the probe was already released for another sum.")
    return values


def _packed(draft: drafts.FeatureSums, values: Array) -> bytes:
    return draft.hidden.hide(on_grid(values)) if draft.hidden else pack_floats(values)
