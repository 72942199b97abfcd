"""A study's folds and baselines. Each is a run of its own within the study's, which server and sites derive alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fedward.study.model import Study
from fedward.study.model_spec import ModelSpec

MOST_SITES_IN_A_MATRIX = 20
"""Each site is sent every other's model, so the cost grows with the square."""


class Subrun(NamedTuple):
    name: str
    study: Study
    trainers: tuple[str, ...]
    testers: tuple[str, ...]
    fold: int | None = None
    """Which of the patients it tests. With none and no baseline, it tests all cases of one site."""

    @property
    def is_baseline(self) -> bool:
        return self.name in _BASELINES

    def spec_from(self, whole: ModelSpec) -> ModelSpec:
        """Returns the inputs and outputs of its model, given those of the run's own."""
        return whole if self.study.predictors else whole.of_images

    @property
    def shares_models(self) -> bool:
        """Whether the sites score one another's models, where their policies let those leave."""
        return self.name == "local" and 1 < len(self.trainers) <= MOST_SITES_IN_A_MATRIX


def subruns_of(study: Study, sites: Sequence[str]) -> list[Subrun]:
    """`sites` are those that train."""
    everyone, folds = tuple(sites), study.holdout.folds
    found = [_BASELINES[name](study, everyone) for name in study.evaluation.baselines]
    if folds == "sites":
        return found + [_without(study, everyone, site) for site in everyone]
    return found + [Subrun(f"fold-{n + 1}", _changed(study), everyone, everyone, n) for n in range(folds or 0)]


def count_runs(study: Study, sites: int) -> int:
    """The study's own, with its folds and baselines. They share its ε equally."""
    folds = study.holdout.folds
    return 1 + len(study.evaluation.baselines) + (sites if folds == "sites" else folds or 0)


def subrun_conflicts(study: Study) -> Iterator[str]:
    evaluation, folds, privacy = study.evaluation, study.holdout.folds, study.privacy
    for key in (key for key, on in (("evaluation.baselines", evaluation.baselines), ("holdout.folds", folds)) if on):
        if evaluation.runs:
            yield f"{key}: it trains models, and this study trains none"
        if study.browsers.sites:
            yield f"{key}: browsers cannot train a second model, so it does not go with browsers.sites"
    if evaluation.baselines and not study.holdout.test:
        yield "evaluation.baselines: they are compared on the test cases, and holdout.test is 0"
    for name in (name for name in ("clinical", "image") if name in evaluation.baselines):
        if not (study.predictors and study.uses_images):
            yield f"evaluation.baselines: {name} is one half of a model of both images and predictors, unlike this"
    if "clinical" in evaluation.baselines and privacy.differential and not study.strategy.probe_only:
        yield "evaluation.baselines: under privacy.unit, clinical needs the budget of strategy.name: probe"
    if "local" in evaluation.baselines and privacy.unit == "site":
        yield "evaluation.baselines: under privacy.unit: site, a site's own model gets no noise, so leave out local"
    if folds == "sites" and privacy.secure_aggregation:
        yield "holdout.folds: sums that each lack one site give every site's away, against privacy.secure_aggregation"
    if folds == "sites" and study.strategy.keep_local != "none":
        yield "holdout.folds: under strategy.keep_local there is no whole model for the site that is left out"
    if evaluation.subgroups and (len(evaluation.runs) > 1 or study.browsers.alone):
        yield "evaluation.subgroups: FLARE sites score them for one model, which this study does not have"
    for attribute in (
        one for one in evaluation.attributes if privacy.scores == "noised" and privacy.in_training and not one.groups
    ):
        yield f"evaluation.subgroups: noise cannot hide which groups exist; list them: {{{attribute.name}: [a, b]}}"


def _local(study: Study, sites: tuple[str, ...]) -> Subrun:
    return Subrun("local", _changed(study, **_alone(study, "local", "all")), sites, sites)


def _pooled(study: Study, sites: tuple[str, ...]) -> Subrun:
    """One simulated site is given every site's training cases. Under DP-SGD all subruns must take the same steps."""
    steps = study.training.local_steps
    # Each of a probe's steps is over all sites' cases already.
    same = study.privacy.differential or study.strategy.probe_only
    training = {"local_steps": steps * len(sites)} if steps and not same else {}
    return Subrun("pooled", _changed(study, training=training, **_alone(study, "fedavg", "none")), sites[:1], sites)


def _clinical(study: Study, sites: tuple[str, ...]) -> Subrun:
    document = _changed(study).model_dump(mode="json", exclude={"image", "model", "training", "augment", "compression"})
    strategy = {"quorum": study.strategy.quorum, "deadline": study.strategy.deadline}
    stated = {"training": {"class_weights": study.training.class_weights}}
    return Subrun(
        "clinical", Study.model_validate(document | stated | {"image": "none", "strategy": strategy}), sites, sites
    )


def _image(study: Study, sites: tuple[str, ...]) -> Subrun:
    return Subrun("image", _changed(study).model_copy(update={"predictors": []}), sites, sites)


_BASELINES = {"local": _local, "pooled": _pooled, "clinical": _clinical, "image": _image}


def _without(study: Study, sites: tuple[str, ...], left_out: str) -> Subrun:
    others = tuple(site for site in sites if site != left_out)
    quorum = study.strategy.quorum and min(study.strategy.quorum, max(len(others), 1))
    # The site that is left out has nothing to personalise on.
    changed = _changed(study, strategy={"quorum": quorum, "fine_tune_epochs": 0, "sbelm": False})
    return Subrun(f"without-{left_out}", changed, others, (left_out,))


def _alone(study: Study, strategy: str, keep_local: str) -> dict[str, dict[str, Any]]:
    """Plain training, with none of what a study does because it is federated."""
    plain = type(study.strategy).model_validate({"name": "probe" if study.strategy.probe_only else strategy})
    quorum = study.strategy.quorum if keep_local == "all" else None
    return {
        "strategy": plain.model_dump()
        | {"keep_local": keep_local, "quorum": quorum, "deadline": study.strategy.deadline},
        "model": {"from_probe": False} if study.weighs_probe else {},
        "compression": type(study.compression)().model_dump(),
        "privacy": {"secure_aggregation": False, "noise": "own", "colluding": 0},
        "simulation": {"staleness": 0},
    }


def _changed(study: Study, **sections: dict[str, Any]) -> Study:
    # A baseline has a strategy of its own, which would lose that spelling of the key.
    document: dict[str, Any] = study.model_dump(mode="json") | {"per_patient": study.scores_patients}
    sections["evaluation"] = {"sites": [], "baselines": [], "subgroups": []}
    for section, keys in sections.items():
        document[section] |= keys
    return Study.model_validate(document)
