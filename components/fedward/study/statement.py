"""What a study guarantees and what it does not, in words for a report or a data steward."""

from collections.abc import Collection
from dataclasses import dataclass

from fedward.ledger import Protected
from fedward.study import Study
from fedward.study.attributes import LEAST_PATIENTS

_PROTECTED = {
    "sample": "each image or volume. A patient with several is protected less",
    "patient": "each patient, with all their images",
    "site": "all of a site's training data",
}


@dataclass(frozen=True)
class Statement:
    guarantees: list[str]
    outside: list[str]
    """What leaves a site with no formal guarantee."""


def privacy_statement(study: Study, sites: Collection[Protected] = ()) -> Statement:
    """With the sites' own word on how they protected a run, it says what did hold and not what would."""
    privacy, strategy = study.privacy, study.strategy
    guarantees = ["No image, path or patient id leaves a site."]
    outside = ["The names of the classes, regions and sequences in a site's data, and the kind of any failure."]
    outside += ["Each site's memory, cores and kind of processor."] * (study.recipe == "auto")
    trains = not study.evaluation.runs and study.readiness != "only"
    probe_only = strategy.probe_only
    sent = (
        "feature statistics"
        if probe_only
        else "feature statistics and updates"
        if study.model.from_probe
        else "updates"
    )
    if not trains:
        guarantees.append("Nothing is trained, so no update leaves a site.")
    elif privacy.differential:
        terms = f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g}"
        guarantees.append(f"Differential privacy at {terms} over the whole study, for {_protected(study, sites)}.")
        personal = (
            " and the scores of personalised models are" if strategy.fine_tune_epochs or strategy.sbelm else " is"
        )
        guarantees += [_trust(study)] * (privacy.noise == "shared")
        guarantees += [f"Training loss{personal} withheld, and no batch statistics are collected."] * (not probe_only)
    else:
        whose = f"The sum of the sites' {sent}" if privacy.secure_aggregation else f"Each site's {sent}"
        single = " A label that only one image has shows that image's features." * study.model.from_probe
        outside = [f"{whose}, from which training images can be inferred.{single}", *outside]
        outside += ["Each site's training loss."] * (not probe_only)
        outside += ["The size of each site's core set."] if strategy.core_set else []
    if study.has_subruns and privacy.differential:
        guarantees.append(
            "That ε covers the folds and baselines too, which share it equally with the study's own model."
            + " The pooled baseline's share is in the first site's ε alone, but holds for all sites' patients."
            * ("pooled" in study.evaluation.baselines)
        )
    if "local" in study.evaluation.baselines and not (privacy.differential or privacy.secure_aggregation):
        outside.append(
            "The model that each site trains alone, to the server and the other sites, if its policy allows."
        )
    if privacy.secure_aggregation and trains:
        guarantees.append(f"Secure aggregation: the server sees only the sum of more than half of the sites' {sent}.")

    noised = sorted(site.site for site in sites if site.noised)
    everywhere = privacy.scores == "noised" or (
        noised and len(noised) == len(sites) and trains and not study.browsers.sites
    )
    if privacy.noise == "shared" and privacy.scores == "exact":
        guarantees.append("A site whose policy requires privacy sends no count or score.")
    elif privacy.differential and (everywhere or noised or not sites):
        where = (
            "" if everywhere else f" at {', '.join(noised)}" if noised else " at a site whose policy requires privacy"
        )
        unit = "each patient, and not the whole site" if privacy.unit == "site" else "the same unit"
        covers = (
            f", for {unit}"
            if trains
            else f" = {privacy.epsilon:g}, δ = {privacy.delta:g}, for {_protected(study, sites)}"
        )
        guarantees.append(f"Counts and scores{where} are noised within {'that ' * trains}ε{covers}.")
    return Statement(guarantees, outside + ([] if everywhere else _exact(study)))


def _trust(study: Study) -> str:
    others = f"all but {study.privacy.colluding} of the other sites" if study.privacy.colluding else "all other sites"
    return (
        f"The noise is shared, so that guarantee trusts {others} to add their shares and keep them secret. "
        "If they do not, a site has only its own share, which gives a greater ε."
    )


def _protected(study: Study, sites: Collection[Protected]) -> str:
    unit, without_ids = study.privacy.unit, sorted(site.site for site in sites if site.unit == "sample")
    if unit != "patient" or (sites and not without_ids):
        return _PROTECTED[unit]
    if not sites:
        return f"{_PROTECTED[unit]}. Where a site's data has no patient ids, it covers only each image"
    if not any(site.unit == "patient" for site in sites):
        return _PROTECTED["sample"]
    return f"{_PROTECTED[unit]}. At {', '.join(without_ids)} it covers only each image, for lack of patient ids"


def _exact(study: Study) -> list[str]:
    strategy = study.strategy
    lines = {
        "Counts of training, validation and test cases.": True,
        "Counts of cases and patients in each class.": study.readiness != "none",
        "Histograms of the training images' spacing, size and any regions, for the plan.": (
            study.recipe == "auto" and not study.privacy.differential
        ),
        "Whether every patient's images have one class.": strategy.sbelm or strategy.per_patient,
        "Sums and histograms of scores on validation and test cases.": study.readiness != "only",
        "The same scores for each fold and baseline, and the standard errors of the gains.": study.has_subruns,
        f"Counts and scores for groups of {LEAST_PATIENTS} or more patients, by the attributes that a site allows.": (
            study.evaluation.subgroups
        ),
        "At sites that only evaluate, sums and histograms of scores on all their cases.": study.evaluation.sites,
        "Differences between the two models' scores, with their standard errors.": len(study.evaluation.runs) == 2,
    }
    return [line for line, applies in lines.items() if applies]
