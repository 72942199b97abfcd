"""Whether a run can go on once the sites with too few patients are left out."""

from collections.abc import Mapping

from fedward.errors import InputError
from fedward.privacy.shared_noise import margin_of
from fedward.study import Study
from fedward.study.privacy import LEAST_SUMMED_SITES


def why_too_few_remain(study: Study, remaining: int, left_out: Mapping[str, object]) -> str | None:
    """`left_out` has each site's cause. Ask before any site has spent its budget."""
    if not (left_out and (need := _unmet_need(study, remaining))):
        return None
    causes = " ".join(f"{site} was left out: {cause}." for site, cause in sorted(left_out.items()))
    return f"Too few sites remain to train ({remaining}), so nothing was begun. {causes} {need}"


def _unmet_need(study: Study, remaining: int) -> str | None:
    if not remaining:
        return f"{'Widen the cohort' if study.exclusions else 'Add patients'}, or hold out fewer."
    least = {
        "strategy.quorum": study.strategy.quorum or 1,
        "strategy.sites_per_round": study.strategy.sites_per_round or 1,
        "privacy.secure_aggregation": LEAST_SUMMED_SITES * study.privacy.secure_aggregation,
        "holdout.folds": 2 * (study.holdout.folds == "sites"),
    }
    if least[key := max(least, key=least.__getitem__)] > remaining:
        return f"{key} needs {least[key]} sites: change it, or invite more."
    try:
        if study.privacy.noise == "shared":
            margin_of(study, remaining)
    except InputError as error:
        return str(error)
    return None
