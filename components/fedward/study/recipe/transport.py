"""The rules for how updates and sums travel."""

from fedward.study.coherence import conflicts
from fedward.study.compression import NOISY_RATIO
from fedward.study.model import Study
from fedward.study.privacy import LEAST_SUMMED_SITES
from fedward.study.recipe.choices import Choices

_LEAST_ROUNDS = 30
"""What a payload leaves out follows in later ones, which a short run does not have."""
_LEAST_PROJECTED = 4_000_000
"""In parameters. A hundredth of a smaller network leaves too little beside the messages of the protocol."""


def choose_transport(choices: Choices, sites: int, parameters: float = 0) -> None:
    """`parameters` are those of the network, if it is a DynUNet."""
    if _can_hide(choices, sites):
        hidden, lost = ("sums", "Shapley value") if choices.planned().strategy.probe_only else ("update", "agreement")
        reason = f"The server then sees no site's own {hidden}."
        reason += f" State false to get each site's {lost}." * (not choices.planned().model.is_voxel_probe)
        choices.choose("privacy.secure_aggregation", True, reason)
    study = choices.planned()
    if study.strategy.probe_only or study.strategy.keep_local == "all" or study.browsers.alone:
        return
    link, reason = recommended_link(study)
    choices.choose("compression.downlink", link, reason)
    if study.privacy.secure_aggregation:
        link, reason = _summed_link(study, parameters * (study.model.name == "dynunet"))
    choices.choose("compression.uplink", link, reason)


def _can_hide(choices: Choices, sites: int) -> bool:
    """Whether the study needs no site's own update or sums, and has enough sites for a secure sum."""
    trial = choices.copy()
    trial.choose("privacy.secure_aggregation", True, "")
    study = choices.planned()
    # A lead who states a quorum means the run to go on with so few.
    quorum = study.strategy.quorum or sites
    enough = (sites if study.strategy.probe_only else min(quorum, sites)) >= LEAST_SUMMED_SITES and 2 * quorum > sites
    return enough and set(conflicts(trial.planned())) <= set(conflicts(study))


def _summed_link(study: Study, parameters: float) -> tuple[dict[str, object], str]:
    if study.training.rounds < _LEAST_ROUNDS:
        return {"codec": "none"}, f"A secure sum cannot add fp16, and linear needs {_LEAST_ROUNDS} rounds to catch up."
    if study.privacy.differential:
        return {"codec": "linear"}, "A secure sum can add it. Noise does not compress, so it takes no higher ratio."
    if not parameters:
        return {"codec": "linear"}, "A secure sum can add it. The recipe gives a higher ratio only to a large DynUNet."
    if parameters < _LEAST_PROJECTED:
        return {"codec": "linear"}, "A secure sum can add it. In a network this small, a higher ratio costs accuracy."
    return {"codec": "linear", "ratio": 100}, "A secure sum can add it, and it costs a large network little accuracy."


def recommended_link(study: Study) -> tuple[dict[str, object], str]:
    """Returns the strongest compression that costs this study no accuracy, and the reason for it."""
    if study.training.rounds < _LEAST_ROUNDS:
        return {"codec": "fp16"}, f"With fewer than {_LEAST_ROUNDS} rounds, more compression costs accuracy."
    if study.privacy.differential:
        reason = "Noise does not compress, so a higher ratio would cost accuracy."
        return {"codec": "adaptive", "ratio": NOISY_RATIO}, reason
    return {"codec": "adaptive"}, "It moves about 100 times fewer bytes, for nearly the same score."
