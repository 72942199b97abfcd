"""What a study guarantees and what it does not, in words for a report or a data steward."""

from dataclasses import dataclass

from fedward.study import Study

_PROTECTED = {
    "sample": "each training image or volume, by DP-SGD. A patient with several is protected less",
    "patient": "each training patient, with all their images, by DP-SGD",
    "site": "all of a site's training data, by noise on its updates",
}


@dataclass(frozen=True)
class Statement:
    guarantees: list[str]
    outside: list[str]
    """What leaves a site with no formal guarantee."""


def privacy_statement(study: Study) -> Statement:
    privacy, strategy = study.privacy, study.strategy
    guarantees = ["No image, path or patient id leaves a site."]
    outside = ["The names of the classes, regions and sequences in a site's data."]
    outside += ["Counts of training, validation and test cases."]
    outside += ["About how many patients a site trains on, which its noise shows."] if privacy.unit == "patient" else []
    outside += ["Counts of cases and patients in each class."] if study.readiness != "none" else []
    outside += ["Sums and histograms of scores on validation and test cases."]
    if study.evaluation.sites:
        outside += ["At sites that only evaluate, sums and histograms of scores on all their cases."]
    if study.evaluation.runs:
        paired = ["Differences between the two models' scores, with their standard errors."]
        guarantees.append("Nothing is trained, so no update leaves a site.")
        return Statement(guarantees, outside + (paired if len(study.evaluation.runs) == 2 else []))
    if privacy.differential:
        terms = f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g}"
        guarantees.append(f"Differential privacy at {terms} over the whole study, for {_PROTECTED[privacy.unit]}.")
        withheld = (
            " and the scores of personalised models are" if strategy.fine_tune_epochs or strategy.sbelm else " is"
        )
        guarantees.append(f"Training loss{withheld} withheld, and no batch statistics are collected.")
    else:
        updates = "The sum of the sites' updates" if privacy.secure_aggregation else "Each site's updates"
        outside = [f"{updates}, from which training images can be inferred.", *outside, "Each site's training loss."]
        outside += ["The size of each site's core set."] if strategy.core_set else []
    if privacy.secure_aggregation:
        guarantees.append("Secure aggregation: the server sees only the sum of more than half of the sites' updates.")
    return Statement(guarantees, outside)
