"""Which cases a site may train a network on, once a study can choose its patients.

The updates from two training sets that differ by one patient differ by that patient's gradient, from which their
image can be rebuilt. So the rule against small differences holds for the sets that a cohort selects.
A crop selects too: its `regions` could name a mask value that one patient has.
"""

from collections.abc import Sequence

from fedward.data.cases import Case
from fedward.site.gate.answered import AnsweredSets
from fedward.site.policy import RefusalError
from fedward.study import Study
from fedward.wire.causes import Cause

_UPDATES, _OF_A_COHORT = "UPDATES", "UPDATES OF A COHORT"
"""These name families. Those of labels are in lower case."""


def require_training_set(cases: Sequence[Case], study: Study, smallest: int, reason: object = "") -> None:
    """Raises `RefusalError` if too few of a site's cases are for training.

    None and a few in a cohort get the same answer, which so does not tell whether anyone meets the criteria.
    Under differential privacy a site goes on with a cohort of any size: a study could aim its criteria at one
    patient, and no noise could hide the refusal.
    """
    patients = len({case.patient for case in cases if case.part == "train"})
    if study.exclusions and not study.privacy.differential and patients < smallest:
        message = f"Fewer than smallest_cell ({smallest}) patients here meet the study's cohort and could train."
        raise RefusalError(Cause.COHORT_TOO_SMALL, f"{message} {reason}".strip())
    if not (patients or study.exclusions):
        raise RefusalError(Cause.TOO_FEW_PATIENTS, "Every patient here is held out, and none is left to train on.")


def trainable(cases: list[Case], study: Study, answered: AnsweredSets, smallest: int) -> list[Case]:
    """Returns the training cases, or all but a few patients where they are too close to an earlier set.

    A cohort's set is compared with every earlier one, and any other set with those of cohorts. A run's own folds
    count too, since a small cohort's differ by single patients.
    """
    # A private fold goes on with any set, since what it did instead would hang on a single patient.
    if not study.privacy.differential:
        require_training_set(cases, study, smallest)
    # A probe's sums are queries. The head that a site fits alone is none, and may leave as a baseline.
    by_queries = study.strategy.probe_only and study.strategy.keep_local != "all"
    if study.privacy.differential or by_queries or study.readiness == "only" or not cases:
        return cases
    family, rivals = (_OF_A_COHORT, _UPDATES) if study.exclusions else (_UPDATES, _OF_A_COHORT)
    with answered.deciding():
        allowed = answered.allowed(cases, family, smallest, trim=True, rivals=rivals)
    if not allowed.any():
        message = f"The training patients differ by fewer than smallest_cell ({smallest}) from those of earlier runs."
        raise RefusalError(Cause.COHORT_TOO_CLOSE, message)
    return [case for case, kept in zip(cases, allowed, strict=True) if kept]
