"""What a request would mean for this site, in words for its steward. Reading it sends nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedward.errors import InputError
from fedward.site.approvals import Request
from fedward.site.budget import Outlook, names_not_compared, outlook_for, releases_of
from fedward.site.cohort import LocalCohort, local_cohort
from fedward.site.database import open_database
from fedward.site.policy import Policy, RefusalError
from fedward.site.registry import Registry
from fedward.site.restores import UNSETTLED, is_unsettled
from fedward.site.signed_request import quoted
from fedward.study import Study
from fedward.study.attributes import Attribute, outcome_columns
from fedward.study.cautions import cautions
from fedward.study.cohort import in_words
from fedward.study.exploring import SCANNER_ATTRIBUTES, measures_images
from fedward.study.predictors import stated_predictors
from fedward.study.statement import privacy_statement, what_training_sends
from fedward.text.wording import counted, epsilon, listed

SILENT = "Its run has stopped asking, so it may have ended. An approval would then hold for the lead's next try."
NOT_COMPARED = (
    "Its images have yet to be compared with those of {}. "
    "If its first private run finds one in common, what that has spent counts here too."
)
_NO_NOISE = "No noise is added to what leaves this site, so it has no differential privacy."
_TERMS = {
    "updates": "Updates are the changes that training on this site's patients makes to the model.",
    "feature statistics": "Feature statistics are sums of numbers that a pretrained network computes from each image.",
    "predictor": "A predictor is a column of your table that the model takes, such as age.",
    "histogram": "A histogram counts how many values lie in each of several ranges.",
    "secure aggregation": "Secure aggregation masks what a site sends, so that only the total of several can be read.",
    "ε =": "Differential privacy adds random noise. The number ε says how well it hides, and smaller is better.",
    "δ =": "The number δ is the small allowance by which that guarantee may be exceeded.",
}


@dataclass(frozen=True)
class Review:
    who: list[str]
    data: list[str]
    protected: list[str]
    """What leaves with noise, or masked."""
    unprotected: list[str]
    protection: list[str]
    budget: list[str]
    warnings: list[str]
    cohort: LocalCohort | None
    outlook: Outlook
    noise: Literal["none", "training", "all"]
    """What would get noise here. With `training`, counts and scores leave exactly."""
    masking: Literal["none", "by recipe", "stated"]

    @property
    def sections(self) -> dict[str, list[str]]:
        sections = {
            "Who asks, and why": self.who,
            "Which data it uses here": self.data,
            "What would leave with protection": self.protected,
            "What would leave with no formal guarantee, unless the policy withholds it": self.unprotected,
            "The protection": self.protection,
            "The privacy budget": self.budget,
        }
        text = " ".join([*self.protected, *self.unprotected, *self.protection]).lower()
        sections["The words used above"] = [meaning for word, meaning in _TERMS.items() if word in text]
        return {heading: lines for heading, lines in sections.items() if lines}


def review(home: Path, study: Study, request: Request | None) -> Review:
    """Without a `request`, it is of a study that nobody has asked for yet."""
    policy, site, warnings = Policy.read(home), request.site if request else "", []
    if request and request.is_silent:
        warnings.append(SILENT)
    if request and not request.asker:
        warnings.append(
            "No name came with this request. fedward's own commands always sign one, so the job was submitted by "
            "hand or before an upgrade, or the name was removed on the way. Ask the lead before you approve it."
        )
    try:
        policy.require(study)
    except RefusalError as refusal:
        warnings.append(f"The policy declines it, whatever you decide. {refusal}")
    try:
        cohort = cohort_here(home, study)
    except InputError as error:
        cohort = None
        warnings.append(f"Its patients cannot be counted here. {error}")
    with open_database(home) as database:
        releases, unsettled = releases_of(database, study.dataset), is_unsettled(database)
        others = names_not_compared(database, study.dataset)
        with_others = releases_of(database, study.dataset, *others)
    privacy, statement = study.privacy, privacy_statement(study, no_exact=not policy.allow_exact_scores)
    outlook, worst = (outlook_for(some, policy, privacy) for some in (releases, with_others))
    if worst.limit and worst.after and worst.after > worst.limit:
        warnings.append("One more run may not fit into the budget. The site declines a run that does not fit.")
    trains = study.readiness != "only" and study.evaluation.trains_at(site)
    exact = privacy.scores == "exact" and policy.allow_exact_scores
    noise: Literal["none", "training", "all"] = "none"
    if privacy.differential and (trains or not exact):
        noise = "training" if exact else "all"
    may_mask = trains and "privacy.secure_aggregation" in study.open_keys
    warnings += [f"The site's database was restored from an older copy. {UNSETTLED}"] * unsettled
    return Review(
        who=[*_who(study, request), *_why(study, site)],
        data=[*_patients(study, cohort), *_columns(study, policy, cohort)],
        protected=list(_protected(study, policy, trains)),
        unprotected=statement.outside,
        protection=[*statement.guarantees, *[_NO_NOISE] * (noise == "none")],
        budget=list(_budget(study, policy, outlook, others, worst)),
        warnings=[*warnings, *(cohort.warnings if cohort else ()), *cautions(study)],
        cohort=cohort,
        outlook=outlook,
        noise=noise,
        masking="stated" if trains and privacy.secure_aggregation else "by recipe" if may_mask else "none",
    )


def cohort_here(home: Path, study: Study) -> LocalCohort:
    if not (entry := Registry.read(home).datasets.get(study.dataset)):
        raise InputError(f"No dataset is registered as {study.dataset}. See `fedward data add`.")
    return local_cohort(home, entry, study)


def cohort_lines(study: Study, here: LocalCohort | None) -> Iterator[str]:
    if study.exclusions:
        yield f"Cohort: {in_words(study.exclusions)}."
    if here:
        patients = f", from {counted(here.patients, 'patient')}" if here.names_patients else ""
        yield f"Here that is {here.cases:,} of {counted(here.assessed, 'case')}{patients}."
        yield from ["The dataset has no patient ids, so its patients cannot be counted."] * (not here.names_patients)
        lacking = {"outcome unknown": here.without_outcome} if here.without_outcome else {}
        yield from (f"Excluded: {count:,} for {reason}." for reason, count in (here.excluded | lacking).items())


def _who(study: Study, request: Request | None) -> Iterator[str]:
    if not request:
        yield "No request for this study is on record here."
    elif not request.asker:
        yield "This site cannot tell who asks, or which other sites take part."
    else:
        yield f"Asked by {request.asker.vouched}"
        yield f"Also invited: {listed(request.other_sites) or 'no other site'}."
    if study.browsers.sites:
        yield f"Clinics that take part through a browser: {listed(study.browsers.sites)}."


def _why(study: Study, site: str) -> Iterator[str]:
    yield f"In the lead's words: {quoted(study.description)}" if study.description else "The lead gives no description."
    if study.intended_use:
        yield f"The model's intended use, in the lead's words: {quoted(study.intended_use)}"
    kind = study.target.title.lower()
    if study.readiness == "only":
        yield "The study only describes the sites' data, and trains nothing."
    elif study.evaluation.runs:
        yield f"The study trains nothing. It scores {counted(len(study.evaluation.runs), 'finished model')} for {kind}."
    elif study.evaluation.only_at(site):
        yield (
            f"Other sites train a model for {kind}, and this one only scores it. "
            "So what is said below of training does not apply here."
        )
    else:
        yield f"The study trains a model for {kind}, and scores it."


def _patients(study: Study, cohort: LocalCohort | None) -> Iterator[str]:
    yield f"The dataset {study.dataset}, {'with' if study.uses_images else 'without'} its images."
    yield from cohort_lines(study, cohort)
    if study.evaluation.runs:
        yield "A case that one of the models was trained on is left out of that number when they are scored."


def _columns(study: Study, policy: Policy, cohort: LocalCohort | None) -> Iterator[str]:
    own = f"the dataset's own {'masks' if study.target.dense else 'labels'}"
    yield f"To be predicted: {listed([*outcome_columns(study.target).values()]) or own}."
    taken = [one.name for one in stated_predictors(study.predictors)]
    if study.predictors == "all":
        found = [name for name in cohort.predictors if policy.allows(Attribute(name))] if cohort else []
        taken = ["all that the policy allows" + (f", here {listed(found) or 'none'}" if cohort else "")]
    scanners = [name for name in SCANNER_ATTRIBUTES if measures_images(study) and policy.allows(Attribute(name))]
    uses = {
        "Columns that the model takes": taken,
        "Columns that choose the patients": [one.name for one in study.criteria if not one.is_of_label(study.target)],
        "Columns by which patients are counted and scored": [
            one.name for one in study.evaluation.attributes if policy.allows(one)
        ],
        "Columns by which images are counted, where the data has them": scanners,
    }
    yield from [f"{use}: {listed(names)}." for use, names in uses.items() if names] or ["It takes no other column."]
    if forbidden := [one.name for one in study.evaluation.attributes if not policy.allows(one)]:
        yield f"It also asks for scores by {listed(forbidden)}, which the policy withholds."


def _protected(study: Study, policy: Policy, trains: bool) -> Iterator[str]:
    privacy = study.privacy
    ways = listed(["with noise"] * privacy.differential + ["masked"] * privacy.secure_aggregation)
    if ways and trains:
        yield f"This site's {what_training_sends(study)}, {ways}."
    if not privacy.in_training:
        return
    noised = privacy.scores == "noised" or (not policy.allow_exact_scores and privacy.noise == "own")
    if noised and policy.release_counts:
        yield "Counts and histograms of the patients, and any scores of the model, with noise."
    elif trains:
        yield "The histograms from which the model is planned, with noise."
    shares_model = policy.release_own_model and "local" in study.evaluation.baselines
    if trains and shares_model and not privacy.secure_aggregation:
        yield "A whole model that this site trains alone, with noise. The server and the other sites get it."


def _budget(study: Study, policy: Policy, outlook: Outlook, others: list[str], worst: Outlook) -> Iterator[str]:
    """`worst` also counts the `others`, which may have images in common with the dataset."""
    limit = "The policy sets no limit" if outlook.limit is None else f"The policy's limit is {outlook.limit:g}"
    yield f"{study.dataset} has spent ε = {epsilon(outlook.spent)} so far. {limit}."
    if outlook.after is None or worst.after is None:
        yield "This study has no ε, so the budget cannot count what it reveals."
        return
    after, left = epsilon(outlook.after), ""
    if outlook.limit and outlook.after <= outlook.limit:
        left = f", and leave about {max(outlook.limit - float(after), 0):.2f}"
    yield f"One more run of this study would bring that to about {after}{left}."
    if others:
        yield f"{NOT_COMPARED.format(listed(others))} The total could then reach about {epsilon(worst.after)}."
    if study.privacy.delta > policy.max_delta:
        yield f"The total is stated at δ = {policy.max_delta:g}, below the study's, so it can end higher."
    elif worst.spent:
        yield "Runs together spend less than the sum of their ε. This is an estimate, and the run may spend less."
    yield "This forecast leaves out what other runs, whether approved or going on, have yet to spend."
