"""Turns what the sites say of a study that is being checked into its faults."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fedward.site.preview import Preview
from fedward.study import Study
from fedward.text.wording import listed
from fedward.wire.causes import Cause
from fedward_admin.schemas import Fault

_KEYS = {
    Cause.UNKNOWN_DATASET: "dataset",
    Cause.DATASET_FORBIDDEN: "dataset",
    Cause.MODEL_FORBIDDEN: "model.name",
    Cause.PRIVACY_REQUIRED: "privacy.unit",
    Cause.EPSILON_TOO_GREAT: "privacy.epsilon",
    Cause.SECURE_AGGREGATION_REQUIRED: "privacy.secure_aggregation",
    Cause.SUMS_FORBIDDEN: "privacy.secure_aggregation",
    Cause.SHARED_NOISE_FORBIDDEN: "privacy.noise",
    Cause.OUTCOME_FORBIDDEN: "outcome",
    Cause.COHORT_FORBIDDEN: "cohort",
    Cause.PREDICTOR_FORBIDDEN: "predictors",
}


def refusals(study: Study, previews: Mapping[str, Preview]) -> Iterator[tuple[list[str], Fault]]:
    """Yields each reason for which sites would drop out, once, with those sites."""
    by_reason = defaultdict(list)
    for site, preview in previews.items():
        if reason := _reason(study, preview):
            by_reason[reason].append(site)
    for (key, words), sites in by_reason.items():
        yield sites, Fault(key=key, message=f"{listed(sites)} cannot take part: {words}")


def _reason(study: Study, preview: Preview) -> tuple[str, str] | None:
    if limit := preview.exceeded:
        return f"privacy.{limit.key}", f"the policy there {limit}"
    if preview.refusal is not None:
        return _KEYS.get(preview.refusal, "site"), str(preview.refusal)
    if preview.classes:
        remedy = " from the lowest grade to the highest" if study.target.ordered else ", or leave this key out"
        stale = "If the labels there have just changed, try again once the site has read them"
        return "classes", f"the data there has {', '.join(preview.classes)}. List those{remedy}. {stale}"
    return None


def joint_faults(study: Study, previews: Mapping[str, Preview], invited: list[str]) -> Iterator[Fault]:
    """Yields what the server would refuse once the sites have described themselves."""
    for place, attribute in enumerate(study.evaluation.attributes):
        if all(site in previews and place in previews[site].forbidden_attributes for site in invited):
            yield Fault(key="evaluation.subgroups", message=f"no site's policy allows figures by {attribute.name}")
    real = [site for site, own in previews.items() if not own.simulated and study.evaluation.trains_at(site)]
    if real and study.has_subruns and "pooled" in study.evaluation.baselines:
        message = "pooled needs all images in one place, which only a simulation has"
        yield Fault(key="evaluation.baselines", message=message)
