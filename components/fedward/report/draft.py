"""A draft of a paper's methods. Each sentence belongs to a topic, by which the checklists know what is answered."""

from collections.abc import Callable, Iterator, Mapping

from fedward.evaluation.coefficients import predictors_of
from fedward.evaluation.summary import RunSummary
from fedward.report import model_words
from fedward.report.coefficient_figures import describe_head
from fedward.report.methods import describe_outcome, simulation_note, statement_of, why_kept
from fedward.report.model_words import describe_model as describe_model
from fedward.report.strategy_words import describe_personalisation
from fedward.report.tables import cases_of, in_order, rule_of, unit_of
from fedward.study import Study
from fedward.study.cohort import in_words as in_words
from fedward.study.probe_rules import probe_of
from fedward.study.strategy import Strategy
from fedward.text.wording import counted, listed

Writer = Callable[[RunSummary], Iterator[str]]
_BASELINES = {"local": "at each site alone", "pooled": "on all sites' data pooled"}


def sections(summary: RunSummary) -> dict[str, dict[str, str]]:
    """Returns each heading's text by topic. A topic of which this run can say nothing is left out."""
    written = {
        heading: {topic: text for topic, write in topics.items() if (text := " ".join(write(summary)))}
        for heading, topics in SECTIONS.items()
    }
    return {heading: topics for heading, topics in written.items() if topics}


def _sites(summary: RunSummary) -> Iterator[str]:
    if sites := [site for site, own in in_order(summary).items() if own.role]:
        yield f"The dataset “{summary.study.dataset}” was held at {counted(len(sites), 'site')}: {listed(sites)}."
    yield from filter(None, [simulation_note(summary)])


def _cohort(summary: RunSummary) -> Iterator[str]:
    if criteria := summary.study.exclusions:
        yield f"A case was eligible if it met each of these criteria: {in_words(criteria)}."


def _labels(summary: RunSummary) -> Iterator[str]:
    target, outputs = summary.study.target, summary.agreed.outputs if summary.agreed else []
    if outputs and not target.fixed_outputs:
        kind = "region" if target.dense else "finding" if target.multilabel else "grade" if target.ordered else "class"
        what = f"{kind} was" if len(outputs) == 1 else f"{kind}{'e' * (kind == 'class')}s were"
        yield f"The {what} {listed([f'“{name}”' for name in outputs])}."


def _split(summary: RunSummary) -> Iterator[str]:
    study, sites = summary.study, [own for own in summary.sites.values() if own.role == "trains"]
    if not (sites and summary.trains):
        return
    how = "each patient by a draw of their own" if study.holdout.method == "independent" else "at random"
    yield (
        f"Each site assigned its patients to training, validation and test, {how} unless its data already had a "
        f"division. All of a patient's {cases_of(summary)} were in the same part."
    )


def _split_sizes(summary: RunSummary) -> Iterator[str]:
    study, sites = summary.study, [own for own in summary.sites.values() if own.role == "trains"]
    noised = any(own.noised for own in sites)
    unit, counts = "patients", [(own.patients, own.validation_patients, own.test_patients) for own in sites]
    if any(None in own for own in counts):
        unit = "patients" if noised and study.privacy.unit != "sample" else cases_of(summary)
        counts = [(own.cases, own.validation_cases, own.test_cases) for own in sites]
    if sites and not any(None in own for own in counts):
        train, validation, test = (sum(filter(None, part)) for part in zip(*counts, strict=True))
        parts = [f"{'about ' * noised}{train:,} {unit} for training"]
        parts += [f"{count:,} for {use}" for count, use in ((validation, "validation"), (test, "testing")) if count]
        yield f"The final model had {listed(parts)}."


def _of_the_model(write: Writer) -> Writer:
    """A run that only scores a model has the study of that scoring, which says nothing of how the model was made."""
    return lambda summary: write(summary) if summary.trains else iter(())


def _sequences(summary: RunSummary) -> Iterator[str]:
    channels = (summary.agreed.channels if summary.agreed else None) or summary.study.image.channels or ()
    return model_words.describe_sequences(summary.study, channels)


def _preprocessing(summary: RunSummary) -> Iterator[str]:
    return model_words.describe_preprocessing(probe_of(summary.study) if summary.kept_probe else summary.study)


def _predictors(summary: RunSummary) -> Iterator[str]:
    return model_words.describe_predictors(summary.study, predictors_of(summary))


def _missing_predictors(summary: RunSummary) -> Iterator[str]:
    if predictors := predictors_of(summary):
        marked = [one.name for one in predictors if one.missing]
        also = f", and a missing {listed(marked)} also had an indicator of its own" * bool(marked)
        yield f"Any missing value was replaced by about the mean of the training cases{also}."


def _network(summary: RunSummary) -> Iterator[str]:
    if summary.probed and not summary.study.uses_images:
        yield describe_head(summary)
    else:
        yield from model_words.describe_network(summary.study)
        if summary.probed and summary.study.strategy.probe_only and "event" in summary.study.target.columns:
            exact = summary.probed.ridge is not None
            yield "It was a penalised Cox model, stratified by site." if exact else "Its hazards were proportional."
    for one in summary.started_from:
        yield f"Those weights had been trained in the earlier study “{one.name}”, on the dataset “{one.dataset}”."


def _scored_model(summary: RunSummary) -> Iterator[str]:
    if runs := summary.study.evaluation.runs:
        yield f"Nothing was trained: the sites scored the model of run {' and of run '.join(runs)}."


def _training(summary: RunSummary) -> Iterator[str]:
    sites = [own for own in summary.sites.values() if own.role == "trains"]
    yield from model_words.describe_training(summary.study, len(sites))
    core, every = ([getattr(own, key) or 0 for own in sites] for key in ("core_cases", "cases"))
    if summary.study.strategy.core_set and sites and all(core):
        yield f"The core sets held {sum(core):,} of the {sum(every):,} training {cases_of(summary)}."
    if small := [site for site, own in summary.sites.items() if own.left_out]:
        yield f"{listed(sorted(small))} had too few patients to train, and took no part."
    if idle := [site for site, own in in_order(summary).items() if own.left_out_of_probe]:
        yield f"{listed(idle)} had too few patients to contribute to the fit."
    if summary.study.recipe == "auto" and summary.submitted.open_keys:
        of = cases_of(summary)
        yield f"Fixed rules chose the settings that the study left open, from summed statistics of the training {of}."


def _selection(summary: RunSummary) -> Iterator[str]:
    if not summary.study.strategy.probe_only:
        yield from why_kept(summary, keys=False)
        yield from describe_personalisation(summary.study)
    elif summary.probed and summary.probed.validated and summary.study.uses_images:
        yield "The model's penalty was tuned on the validation cases."


def _decisions(summary: RunSummary) -> Iterator[str]:
    if summary.agreed and summary.agreed.per_patient:
        pooled = summary.study.pools_features and summary.study.uses_images
        how = "the mean of their images' features" if pooled else f"the mean over their {cases_of(summary)}"
        yield f"Each patient got one prediction, from {how}."
    if rule := rule_of(summary):
        yield f"Labels were assigned by {rule}."


def _cross_validation(summary: RunSummary) -> Iterator[str]:
    study, found = summary.study, summary.findings.out_of_fold
    if not found:
        return
    folds = study.holdout.folds
    how = "leaving out each site in turn" if folds == "sites" else f"in {folds} folds of each site's patients"
    yield (
        f"Performance was estimated by cross-validation, {how}. For each fold a model was trained and selected anew "
        "without it. The main results pool these models' predictions for the cases that they had not seen: "
        f"{'about ' * summary.noised}{found.pooled.cases:,} {unit_of(summary)}."
    )
    if absent := [site for site, own in in_order(summary).items() if own.role == "trains" and site not in found.sites]:
        yield f"{listed(absent)} gave no score."
    if "test" in summary.parts():
        yield "The final model's scores on its own test cases are secondary."


def _other_sites(summary: RunSummary) -> Iterator[str]:
    if summary.findings.out_of_fold and summary.study.holdout.folds == "sites":
        unadapted = ", without adapting it" * summary.personalised()
        yield f"In cross-validation, each site tested a model to which it had not contributed{unadapted}."


def _test(summary: RunSummary) -> Iterator[str]:
    if (test := summary.parts().get("test")) and not summary.findings.out_of_fold:
        whose = "Each site's own model" if summary.personalised() else "The model"
        count = f"{'about ' * summary.noised}{test.pooled.cases:,} {unit_of(summary)}"
        yield f"{whose} was scored on test cases that played no part in training or selecting it: {count} in all."


def _external(summary: RunSummary) -> Iterator[str]:
    if external := summary.parts().get("external"):
        yield f"The cases of {listed(list(external.sites))} served only as an external test."


def _baselines(summary: RunSummary) -> Iterator[str]:
    study, names = summary.study, [name for name, one in summary.findings.baselines.items() if one.sites]
    if where := [words for name, words in _BASELINES.items() if name in names]:
        plain = study.strategy.probe_only or study.strategy.label == "fedavg"
        how = "" if plain else f" by plain training, which minimised {model_words.loss_in_words(_plain(summary))}"
        which = "the network, with no probe beside it," if study.weighs_probe else "the same model"
        yield f"As a baseline, {which} was trained {listed(where)}{how}."


def _comparisons(summary: RunSummary) -> Iterator[str]:
    found = summary.findings.baselines
    if "clinical" in found:
        yield "To show what the images added, the model was compared with a regression on the predictors alone."
    if "image" in found:
        yield "To show what the predictors added, it was compared with the same model trained without them."
    if any(one.gain for one in found.values()):
        yield "Each comparison was on the final model's test cases, by the mean of the sites' paired differences."


def _plain(summary: RunSummary) -> Study:
    return summary.study.model_copy(update={"strategy": Strategy()})


def _subgroups(summary: RunSummary) -> Iterator[str]:
    if by := list(dict.fromkeys(attribute for own in summary.findings.subgroups.values() for attribute in own)):
        small = "too small to tell from the noise" if summary.noised else "too small for a site to release"
        yield f"Scores were also computed by {listed(by)}, without groups {small}."


def _privacy(summary: RunSummary) -> Iterator[str]:
    privacy = summary.study.privacy
    if privacy.differential:
        # Such a guarantee holds only in its exact words.
        yield from statement_of(summary).guarantees
        noised = {site: own.noised for site, own in in_order(summary).items() if own.role}
        if privacy.scores != "noised" and (exact := [site for site in noised if not noised[site]]):
            where = f" at {listed(exact)}" * any(noised.values())
            yield f"That guarantee does not cover the counts and scores{where}, which were released without noise."
        return
    yield f"No {'image' if summary.study.uses_images else 'record'} or patient identifier left a site."
    alone = summary.probed and len(summary.probed.sites) == 1
    if privacy.secure_aggregation and summary.trains and not alone:
        yield "Under secure aggregation the server saw only the sum of what the sites sent for training."
    cells = [own.protection.smallest_cell if own.protection else 1 for own in summary.sites.values() if own.role]
    if cells and min(cells) > 1:
        yield f"Sites withheld or merged counts and scores of fewer than {min(cells)} patients."
    yield "No differential privacy was applied."


def _software(summary: RunSummary) -> Iterator[str]:
    versions = listed([f"{package} {version}" for package, version in summary.started.versions.items()])
    yield f"The software was {versions}, and the random seed {summary.study.seed}."


SECTIONS: Mapping[str, Mapping[str, Writer]] = {
    "Data": {
        "sites": _sites,
        "cohort": _cohort,
        "missing outcomes": describe_outcome,
        "labels": _labels,
        "split": _split,
        "split sizes": _of_the_model(_split_sizes),
    },
    "Imaging": {
        "sequences": _sequences,
        "preprocessing": _of_the_model(_preprocessing),
    },
    "Clinical predictors": {"predictors": _predictors, "missing predictors": _missing_predictors},
    "Model": {
        "scored model": _scored_model,
        "network": _of_the_model(_network),
        "training": _of_the_model(_training),
        "class weights": _of_the_model(lambda summary: model_words.describe_class_weights(summary.study)),
        "selection": _of_the_model(_selection),
        "decisions": _decisions,
    },
    "Evaluation": {
        "cross-validation": _cross_validation,
        "other sites": _other_sites,
        "test": _test,
        "external test": _external,
        "baselines": _baselines,
        "comparisons": _comparisons,
        "subgroups": _subgroups,
    },
    "Privacy": {"privacy": _privacy},
    "Software": {"software": _software},
}
