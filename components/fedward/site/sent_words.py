"""Plain words for all that can leave a site. The sent log keeps them with each message, and refuses one without."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fedward.metrics.summands import CaseCount, CohortCount, Summand
from fedward.site.policy import RefusalError
from fedward.study.privacy import Privacy
from fedward.wire.causes import Cause
from fedward.wire.messages import Answered, Described, Failed, Refined, Reply, Total, Trained, decode_values


class Item(NamedTuple):
    """One thing that a message holds."""

    what: str
    holds: Literal["model", "figures", "names", "terms"] = "figures"
    """A model, or what one is fitted to; other figures from the data; only names from it; or nothing of it."""
    noised: bool = False
    masked: bool = False
    details: Sequence[str] = ()


_UPDATE = "Changes to the model, which this site found by training it on its patients"
_FITTED = "Sums over the training patients from which a model is fitted, made from their data and their outcomes"
_SCORES = "Sums and histograms that say how well a model did on this site's patients"
SUMS = {
    "CaseCount": "Counts of cases or patients",
    "PatientCount": "Counts of patients",
    "CohortCount": "Counts that describe the patients, in all and by group",
    "Histograms": "Histograms of numbers that describe the patients or their images",
    "FingerprintSums": "Histograms of the training cases: their images' size and contrast, or their outcome",
    "PredictorSums": "Sums that give the mean and the spread of each column that the model takes",
    "FeatureSums": _FITTED,
    "PatientSums": _FITTED,
    "VoxelGradients": (
        "Sums of the changes to the model that the training patients' images and outlines ask for, "
        "with their number unless the policy withholds it"
    ),
    "AppearanceSums": "Sums that describe how the training images look, to compare the sites",
    "ScoreSums": _SCORES,
    "TypicalProbabilities": "Sums that give the probability that the model typically gives each finding",
    "DistanceCounts": "A histogram of how unusual the validation images look beside all sites' training images",
}
"""By the name of a query's summand. A subclass needs its own entry."""

_STEP = Item("Word that a step was done, or that the site needs a file or cannot go on, with no figures", "terms")
_KEYS = Item("This site's certificate, and keys, shares of keys and signatures for secure aggregation", "terms")
_TERMS = Item("How this site protects its data, and how much ε the run has spent", "terms")
_FAILURE = Item("Why this site did not do a task", "terms")
_MACHINE = Item("The memory, cores and kind of processor of this site's machine", "terms")
_COMPARED = Item("Differences between two models' scores on this site's patients, or their standard errors")
_TRAINED_SCORE = Item("Scores of the model that this site trained, on its validation patients")
FIELDS: dict[str, Item | None] = {
    "Described.offer": Item(
        "The names of the classes, regions, sequences and columns, and the columns' categories", "names"
    ),
    "Described.machine": _MACHINE,
    "Described.unusable_gpu": _MACHINE,
    "Described.simulated": Item("Word that this site is simulated, and how its data was dealt out", "terms"),
    "Described.forbidden_attributes": Item("Which of the study's attributes the policy does not allow", "terms"),
    "Answered.totals": None,
    "Answered.ready": None,
    "Answered.protection": _TERMS,
    "Answered.data_warnings": Item("The kinds of warning that the check of the data gave", "names"),
    "Answered.contrasts": _COMPARED,
    "Answered.paired_errors": _COMPARED,
    "Answered.own_model": Item("A whole model that this site trained on its own patients alone", "model"),
    "Trained.payload": Item(_UPDATE, "model"),
    "Trained.buffers": Item(_UPDATE, "model"),
    "Trained.loss": Item("The model's mean error on the training patients"),
    "Trained.validation": None,
    "Trained.quality": _TRAINED_SCORE,
    "Trained.error_without": Item("The error of the other sites' model on this site's validation patients"),
    "Trained.spending": _TERMS,
    "Identified.certificate": _KEYS,
    "Advertised.advert": _KEYS,
    "Shared.boxes": _KEYS,
    "Refined.payload": Item(_UPDATE, "model"),
    "Confirmed.signature": _KEYS,
    "Unmasked.shares": _KEYS,
    "Failed.cause": _FAILURE,
}
"""Every field of every reply. None marks one that holds sums, which have their own words, or only ends a step."""

EARLIER_KINDS = {
    "Described": Item("The names of the classes, regions and sequences"),
    "Surveyed": Item("Counts of cases, patients and labels"),
    "Measured": Item("Histograms of the training images, and the size of this site's machine"),
    "Ready": Item("Counts of training, validation and test cases"),
    "Trained": Item(f"{_UPDATE}, with any scores of that round"),
    "Summed": Item(_FITTED),
    "Evaluated": Item(f"{_SCORES}, with any model that this site trained alone"),
    "Appraised": Item(f"{_SCORES}, with counts of cases"),
    **dict.fromkeys(("HeadsTried", "ModelTried"), Item(_SCORES)),
    **dict.fromkeys(("Adopted", "HasWeights", "Enlisted", "Extracted"), _STEP),
    **dict.fromkeys(("Identified", "Advertised", "Shared", "Confirmed", "Unmasked"), _KEYS),
    "Failed": _FAILURE,
}
"""The replies of releases 0.1 and 0.2, whose logs have no words."""

_PARTS = {"train": "training", "without_outcome": "without the outcome", "core": "in the core set"}


def of_sums(summand: Summand, totals: Sequence[Total], masked: bool) -> list[Item]:
    """Describes one query's answer, as the gate lets it leave."""
    if (what := SUMS.get(type(summand).__name__)) is None:
        raise RefusalError(Cause.UNPROTECTED, f"The sent log has no words for {type(summand).__name__}.")
    noised = bool(totals) and all(total.noise for total in totals)
    details = [] if masked else [one for total in totals for one in _details(summand, total)]
    holds: Literal["model", "figures"] = "model" if summand.tells == "features" else "figures"
    return [Item(what, holds, noised, masked, tuple(dict.fromkeys(details)))] if totals else []


def _details(summand: Summand, total: Total) -> Iterator[str]:
    if isinstance(summand, CaseCount) and not isinstance(summand, CohortCount):
        group = " ".join(_PARTS.get(part, part) for part in total.label if part != "patients")
        yield f"{group}: {round(float(decode_values(total, 1)[0])):,}"
    elif len(total.label) > 1 and total.label[1]:
        name = total.label[1].removeprefix("attribute:").replace(":", ": ").strip(": ")
        yield f"by {name}" if len(total.label) > 2 else name


def contents_of(reply: Reply, sums: Sequence[Item], privacy: Privacy) -> list[Item]:
    """`sums` describes the answers to the queries that the reply holds."""
    kind, found = type(reply).__name__, list(sums) if isinstance(reply, Answered | Trained) else []
    for field, value in reply._asdict().items():
        if (name := f"{kind}.{field}") not in FIELDS:
            raise RefusalError(Cause.UNPROTECTED, f"The sent log has no words for {name}.")
        if (item := FIELDS[name]) and not (value is None or value is False or value in ((), b"")):
            found.append(_in_detail(item, field, reply, privacy))
    # The terms come with most replies, so they alone do not say what this one is for.
    return list(dict.fromkeys([*found, *[_STEP] * (not set(found) - {_TERMS})]))


def _in_detail(item: Item, field: str, reply: Reply, privacy: Privacy) -> Item:
    match reply, field:
        case Trained(), "payload" | "buffers":
            return item._replace(noised=reply.spending is not None, masked=privacy.secure_aggregation)
        case Refined(), _:
            return item._replace(noised=privacy.differential, masked=True)
        case Described(offer=offer), "offer" if offer:
            columns = (f"{one.name} ({', '.join(one.levels)})" if one.levels else one.name for one in offer.predictors)
            return item._replace(details=(*offer.outputs, *offer.channels, *columns))
        case Answered(), "own_model":
            return item._replace(noised=privacy.in_training)
        case Answered(), "data_warnings":
            return item._replace(details=tuple(map(str, reply.data_warnings)))
        case Failed(), _:
            return item._replace(details=(str(reply.cause),))
    return item
