"""What cannot be combined with differential privacy or secure aggregation, and why."""

from collections.abc import Iterator

from fedward.study.model import Study
from fedward.study.privacy import GREATEST_SUMMED_SHARE


def privacy_conflicts(study: Study) -> Iterator[str]:
    if study.privacy.in_training:
        yield from _with_dp_sgd(study)
    if study.privacy.in_training and study.holdout.method != "independent":
        yield "holdout.method: under differential privacy it must be independent, so that no patient moves another"
    if study.privacy.differential:
        yield from _with_any_unit(study)
    if study.privacy.unit == "site":
        yield from _with_noised_updates(study)
    if study.privacy.secure_aggregation:
        yield from _with_secure_aggregation(study)
    elif study.compression.uplink.codec == "linear":
        yield "compression.uplink.codec: linear needs privacy.secure_aggregation; without it, adaptive does better"
    if study.compression.downlink.codec == "linear":
        yield "compression.downlink.codec: linear is for the uplink of secure aggregation; use adaptive"


def _with_any_unit(study: Study) -> Iterator[str]:
    """Exact scores lie outside the guarantee, so they must not steer the model."""
    steers = "exact scores must not steer a model that has differential privacy"
    if study.strategy.weights in ("quality", "size_quality", "fedce"):
        yield f"strategy.weights: {study.strategy.weights} needs an exact score in every round, and {steers}"
    if study.training.patience:
        yield f"training.patience: it needs an exact score in every round, and {steers}"
    if study.training.select == "best" and study.privacy.scores == "exact":
        yield f"training.select: {steers}; use last, or leave out privacy.scores"


def _with_dp_sgd(study: Study) -> Iterator[str]:
    if study.strategy.core_set:
        yield "strategy.core_set: one case can change which others are kept, which DP-SGD cannot bound; set it to false"
    if study.training.loss == "batch_dice_ce":
        yield "training.loss: batch_dice_ce mixes a batch's images, which DP-SGD cannot bound; use dice_ce"
    # A probe balances its classes by the noised counts that it has released anyway.
    if study.training.class_weights == "balanced" and not study.strategy.probe_only:
        yield "training.class_weights: 'balanced' counts private labels; under DP-SGD, state a weight for each class"


def _with_noised_updates(study: Study) -> Iterator[str]:
    strategy = study.strategy
    if strategy.weights == "size":
        yield "strategy.weights: size is measured before the noise of privacy.unit: site; leave it out"
    if strategy.keep_local != "none":
        yield "strategy.keep_local: under privacy.unit: site, local layers get no noise, and the scores would show them"


def _with_secure_aggregation(study: Study) -> Iterator[str]:
    strategy, links = study.strategy, study.compression
    hidden = "privacy.secure_aggregation hides them"
    if strategy.schedule != "rounds":
        yield "privacy.secure_aggregation: it sums the updates of one round, so it needs strategy.schedule: rounds"
    if strategy.combine != "mean":
        yield f"strategy.combine: {strategy.combine} needs single updates, and {hidden}"
    if strategy.weights == "fedce":
        yield f"strategy.weights: fedce needs single updates, and {hidden}"
    if strategy.keep_local == "all":
        yield "privacy.secure_aggregation: with strategy.keep_local: all, there is no update to sum"
    if strategy.sites_per_round:
        yield "strategy.sites_per_round: secure aggregation needs more than half of all sites in every round"
    if (strategy.max_weight or 0) > GREATEST_SUMMED_SHARE:
        yield f"strategy.max_weight: got {strategy.max_weight}; a sum hides no site above {GREATEST_SUMMED_SHARE}"
    if links.uplink.codec not in ("linear", "none"):
        yield f"compression.uplink.codec: a secure sum cannot add payloads of {links.uplink.codec}; use linear or none"
    if links.downlink.budget:
        yield "compression.downlink.budget: it cannot bound the key exchange of secure aggregation; give a ratio"
