"""What a study may do, and its author should hear of before it runs."""

import math
from collections.abc import Iterator

from fedward.study.model import Study
from fedward.study.recipe import provisional
from fedward.study.splits import Split
from fedward.text.wording import listed

_GREATEST_NOISY_RATIO = 16
"""This leaves two bits for each value."""


def cautions(study: Study) -> list[str]:
    own = filter(None, [study.strategy.caution, _buffer_caution(study)])
    return [*own, *_privacy_cautions(study), *_paired_cautions(study)]


def unused_at_real_sites(study: Study) -> list[str]:
    """The keys that deal one dataset out to simulated sites do nothing once the sites hold their own data."""
    changed = study.simulation.model_dump(exclude_defaults=True)
    keys = [f"simulation.{key}" for key in Split.model_fields if key in changed or f"simulation.{key}" in study.stated]
    told = f"Only `fedward run` goes by {listed(keys)}. Here each site uses the data that it has registered."
    return [told] if keys else []


def _paired_cautions(study: Study) -> Iterator[str]:
    if len(study.evaluation.runs) > 1 and study.privacy.differential and study.privacy.scores == "noised":
        yield "Noised scores allow no paired test. The sites would spend ε, and give only each model's own scores."


def pace_of(study: Study) -> str:
    """Says what the shared model of a study with browsers waits for, where that is more than one update."""
    size = study.strategy.buffer_size
    if study.strategy.robust:
        return f"The shared model changes only once up to {size} sites or clinics have each sent an update."
    whose = "from the clinics" if study.browsers.alone else "from sites and clinics together"
    return f"The shared model changes only after every {size} updates {whose}." if size > 1 else ""


def _buffer_caution(study: Study) -> str | None:
    """With no FLARE site to fill the buffer, a clinic sees nothing come of its update for rounds on end."""
    browsers, strategy = study.browsers, study.strategy
    if not browsers.alone or strategy.buffer_size <= browsers.per_round or strategy.robust:
        return None
    return f"{pace_of(study)} For a new model in every round, set strategy.buffer_size: {browsers.per_round}."


def _privacy_cautions(study: Study) -> Iterator[str]:
    links, planned = study.compression, provisional(study)
    if planned.strategy.probe_only:
        return
    if study.privacy.differential and max(links.uplink.ratio or 0, links.downlink.ratio or 0) > _GREATEST_NOISY_RATIO:
        yield "Noise does not compress, so this ratio may cost much accuracy. Leave out `ratio` on both links."
    if study.privacy.unit == "site" and not study.evaluation.runs:
        remedy = "" if study.browsers.sites else " Use privacy.unit: patient."
        yield (
            f"Under privacy.unit: site, the noise on each parameter is at least {_site_noise(study):.1f} times as "
            "great as a site's whole update. Unless there are very many sites, expect the model to learn nothing."
            + remedy
        )
    if study.privacy.in_training and study.training.optimizer != "sgd" and "training.optimizer" not in study.open_keys:
        yield (
            "DP-SGD learns best with `optimizer: sgd` and a high `lr`, as in jobs/private. "
            + "`strategy: {name: probe}` usually does much better. " * study.target.has_probe
            + "Try the study with `fedward run` first: at real sites it spends their budgets for good."
        )


def _site_noise(study: Study) -> float:
    """Returns the deviation over the clip. Two datasets can give a site's update opposite directions."""
    from dp_accounting import get_sigma_gaussian

    once = get_sigma_gaussian(study.privacy.epsilon, study.privacy.delta)
    return math.floor(20 * math.sqrt(study.training.rounds) * once) / 10
