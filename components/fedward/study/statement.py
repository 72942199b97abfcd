"""What a study guarantees and what it does not, in words for a report or a data steward."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fedward.metrics.disclosure import MIN_PATIENTS
from fedward.storage.ledger import Protected, StartedFrom
from fedward.study import Study
from fedward.study.attributes import LEAST_PATIENTS, outcome_columns, takes_outcome
from fedward.study.cohort import in_words
from fedward.study.defaults import DINOV2_SMALL
from fedward.study.exploring import compares_images, measures_images
from fedward.study.predictors import stated_predictors
from fedward.study.privacy import Privacy
from fedward.study.recipe import provisional

_PROTECTED = {
    "sample": "each image or volume. A patient with several is protected less",
    "patient": "each patient at one site, with all their images there",
    "site": "all of a site's training data",
}


@dataclass(frozen=True)
class Statement:
    guarantees: list[str]
    outside: list[str]
    """What leaves a site with no formal guarantee."""


def privacy_statement(
    study: Study, sites: Collection[Protected] = (), earlier: Collection[StartedFrom] = (), no_exact: bool = False
) -> Statement:
    """With the sites' own word on how they protected a run, it says what did hold and not what would.

    `no_exact` makes it the statement for a site whose policy allows a private study no exact scores.
    """
    sent, may_tune = what_training_sends(study), _may_fine_tune(study)
    may_hide, compares = "privacy.secure_aggregation" in study.open_keys, compares_images(study)
    study = provisional(study)
    privacy, strategy = study.privacy, study.strategy
    trains = not study.evaluation.runs and study.readiness != "only"
    inferred = "training images" if study.uses_images else "patients' values"
    noised = sorted(site.site for site in sites if site.noised)
    by_policy = noised and len(noised) == len(sites) and trains and not study.browsers.sites
    everywhere = privacy.scores == "noised" or bool(by_policy) or (no_exact and privacy.differential)
    guarantees = [f"No {'image' if study.uses_images else 'record'}, path or patient id leaves a site."]
    names = "classes, regions and sequences" if study.uses_images else "classes"
    outside = [f"The names of the {names} in a site's data, and the kind of any failure."]
    outside += ["Each site's memory, cores and kind of processor."] * (study.recipe == "auto")
    if columns := " and ".join(outcome_columns(study.target).values()):
        guarantees.append(f"The model predicts {columns}, which a site reads only if its policy's attributes allow.")
    if study.exclusions:
        guarantees.append(f"A site uses only the cases of the cohort: {in_words(study.exclusions)}.")
    if study.predictors:
        guarantees += _of_predictors(study)
        named = "Which predictors a site has, and whether each holds numbers, words, or yes and no"
        outside.append(named + ("." if privacy.differential else ", with the categories that enough patients have."))
    if not trains:
        guarantees.append("Nothing is trained, so no update leaves a site.")
    if privacy.differential and (trains or everywhere or noised):
        guarantees += _differential(study, sites, trains, everywhere)
    elif trains:
        whose = f"The sum of the sites' {sent}" if privacy.secure_aggregation else f"Each site's {sent}"
        outside = [f"{whose}, from which {inferred} can be inferred.", *outside]
        outside += ["Each site's training loss."] * (not strategy.probe_only)
        outside += ["Each site's training loss, if the recipe fine-tunes the model."] * may_tune
        guarantees += [_rare_labels(study, sites)] * (study.model.from_probe and not study.target.dense)
        outside += ["The size of each site's core set."] * strategy.core_set
    if trains and privacy.differential and study.model.pretrained not in (None, DINOV2_SMALL) and not earlier:
        guarantees.append("That ε does not cover model.pretrained, if those weights were learned from these patients.")
    for run in earlier:
        start = f"The model starts from the run {run.name}, on {run.dataset}"
        if run.privacy:
            adds = " For a patient in both, that adds to this study's ε." * privacy.differential
            guarantees.append(f"{start}, whose differential privacy was: {run.privacy}.{adds}")
        else:
            outside.append(f"{start}. Every site is sent what that learned of its patients, which no ε covers.")
    if "local" in study.evaluation.baselines and not (privacy.differential or privacy.secure_aggregation):
        outside.append(
            "The model that each site trains alone, to the server and the other sites, if its policy allows."
        )
    if privacy.secure_aggregation and trains:
        guarantees.append(f"Secure aggregation: the server sees only the sum of more than half of the sites' {sent}.")
        small = "A site with too few patients adds nothing to that sum, and so does not help to hide the others."
        outside += [small] * (study.model.from_probe and not privacy.differential)
    elif may_hide and trains:
        guarantees.append("From three sites on the recipe adds secure aggregation, where the study's other keys allow.")
    return Statement(guarantees, outside + ([] if everywhere else _exact(study, compares)))


def _may_fine_tune(study: Study) -> bool:
    """The provisional plan is a probe, but sites with GPUs and enough cases get a plan that trains."""
    is_open = "strategy.name" in study.open_keys and not study.privacy.differential
    return is_open and study.uses_images and study.target.has_probe and provisional(study).strategy.probe_only


def what_training_sends(study: Study) -> str:
    if _may_fine_tune(study):
        return "feature statistics and any updates"
    study = provisional(study)
    if not study.uses_images:
        return "sums over predictors"
    if study.target.dense:
        return "updates"
    if study.strategy.probe_only:
        return "feature statistics"
    return "feature statistics and updates" if study.model.from_probe else "updates"


def _of_predictors(study: Study) -> Iterator[str]:
    names = ", ".join(one.name for one in stated_predictors(study.predictors)) or "all other columns"
    yield f"The model takes {names}, as far as each site's policy allows."
    if not study.privacy.differential:
        yield (
            "A site leaves out of its sums any category that fewer patients have than its policy's smallest_cell, "
            "and any predictors beyond one for three patients. The sums still count who has both of two categories."
        )


def _rare_labels(study: Study, sites: Collection[Protected]) -> str:
    least = max(MIN_PATIENTS, min((site.smallest_cell for site in sites), default=0))
    few = f"fewer than {least} patients" if sites else "fewer patients than its policy's smallest_cell, or only one"
    sums = "feature statistics" if study.uses_images else "sums"
    if study.target.fixed_outputs:
        events = ", or as few events" * ("event" in study.target.columns)
        return f"A site gives no {sums} if it has {few}{events}."
    return f"A site leaves out of its {sums} each label for which it has {few}."


def epsilon_at_two_sites(privacy: Privacy) -> float:
    """Returns the ε of a patient whom two sites have, by Gaussian DP (Dong et al., 2022).

    Two sites' own noises compose. Under shared noise, the patient counts twice in a sum that has one dose.
    """
    from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian

    noise = get_sigma_gaussian(privacy.epsilon, privacy.delta)
    return get_epsilon_gaussian(noise / (2 if privacy.noise == "shared" else math.sqrt(2)), privacy.delta)


def _differential(study: Study, sites: Collection[Protected], trains: bool, everywhere: bool) -> Iterator[str]:
    privacy, strategy = study.privacy, study.strategy
    terms = f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g}"
    twice = "An image that two sites hold" if privacy.unit == "sample" else "A patient who attends two sites"
    twice = f" {twice} has about ε = {epsilon_at_two_sites(privacy):.1f}." if privacy.in_training else ""
    # No study can do this any more, but stored runs have.
    steered = not everywhere and study.training.select == "best"
    but = " It does not cover the choice of the round and the sites' weights, which went by exact figures." * steered
    yield f"Differential privacy at {terms} over the whole study, for {_protected(study, sites)}.{twice}{but * trains}"
    if privacy.noise == "shared":
        others = f"all but {privacy.colluding} of the other sites" if privacy.colluding else "all other sites"
        yield (
            f"The noise is shared, so that guarantee trusts {others} to add their shares and keep them secret. "
            "If they do not, a site has only its own share, which gives a greater ε."
        )
    if trains and not strategy.probe_only:
        personal = (
            " and the scores of personalised models are" if strategy.fine_tune_epochs or strategy.sbelm else " is"
        )
        yield f"Training loss{personal} withheld, and no batch statistics are collected."
    if study.has_subruns:
        yield (
            "That ε covers the folds and baselines too, which share it equally with the study's own model."
            + " The pooled baseline's share is in the first site's ε alone, but holds for all sites' patients."
            * ("pooled" in study.evaluation.baselines)
        )
    noised = ", ".join(sorted(site.site for site in sites if site.noised))
    where = "" if everywhere else f" at {noised}" if noised else " at a site whose policy does not allow exact ones"
    if everywhere or noised or not sites:
        if privacy.unit == "site":
            # A stored run's sites gave them with noise for each patient.
            given = any(site.noised and not site.withholds for site in sites)
            yield f"Counts and scores{where} are {'noised for each patient alone' if given else 'withheld'}."
        elif privacy.noise == "shared" and privacy.scores == "exact":
            yield f"Scores{where} are withheld."
        else:
            yield f"Counts and scores{where} are noised within that ε."


def _protected(study: Study, sites: Collection[Protected]) -> str:
    """In stored runs, a site without patient ids may have protected only each image."""
    unit, without_ids = study.privacy.unit, sorted(site.site for site in sites if site.unit == "sample")
    if unit == "patient" and not (study.uses_images or without_ids):
        return "each patient at one site, with all their records there"
    if unit != "patient" or not without_ids:
        return _PROTECTED[unit]
    if not any(site.unit == "patient" for site in sites):
        return _PROTECTED["sample"]
    return f"{_PROTECTED[unit]}. At {', '.join(without_ids)} it covers only each image, for lack of patient ids"


def _exact(study: Study, compares: bool) -> list[str]:
    scale_key = study.target.scale_key
    measured = not (
        study.privacy.differential or study.evaluation.runs or study.readiness == "only" or study.browsers.alone
    )
    lines = {
        "The kinds of warning that a site's check of its data gives.": True,
        "Counts of training, validation and test cases.": True,
        "Counts of the patients of those cases.": study.scores_patients or study.may_score_patients,
        "The count of cases that each criterion of the cohort excludes.": study.exclusions,
        "A count that is withheld, or a refusal, can tell that the criteria set a few patients apart.": (
            study.exclusions
        ),
        "The count of cases that lack the outcome.": takes_outcome(study.target),
        "Counts of patients by outcome and by the study's attributes, and histograms of those that are numbers.": True,
        "Histograms of the images' size, spacing and intensity, and counts by scanner if a site's policy allows.": (
            measures_images(study)
        ),
        "Each site's own sums of its training images' features, in all and by outcome.": compares,
        "Histograms of the training images' spacing, size, colour, contrast and any regions.": measured
        and study.uses_images,
        "The mean and the deviation of each predictor.": measured and study.predictors,
        f"A histogram of the training cases' outcome, unless the study states {scale_key}.": measured and scale_key,
        "Whether every patient's images have one class.": study.may_score_patients,
        "Sums and histograms of scores on validation and test cases.": study.readiness != "only",
        "Those histograms include the outcome. Where smallest_cell is 1, a bin may hold a single patient's.": (
            scale_key and study.readiness != "only"
        ),
        "The same scores for each fold and baseline, and the standard errors of the gains.": study.has_subruns,
        f"Counts and scores for groups of {LEAST_PATIENTS} or more patients, by the attributes that a site allows.": (
            study.evaluation.subgroups and study.readiness != "only"
        ),
        "At sites that only evaluate, sums and histograms of scores on all their cases.": study.evaluation.sites,
        "Differences between the two models' scores, with their standard errors.": len(study.evaluation.runs) == 2,
    }
    return [line for line, applies in lines.items() if applies]
