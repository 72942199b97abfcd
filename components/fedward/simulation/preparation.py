"""Everything that can be refused is refused here, before a file is written or a process started."""

import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedward.data.cases import Case, Dataset
from fedward.data.causes import in_lines
from fedward.data.checks.check import check_dataset
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.job import export_job, require_empty
from fedward.metrics.values import Score
from fedward.privacy.shared_noise import margin_of
from fedward.privacy.sufficiency import Patients, Verdict, judge_patients
from fedward.server.byte_budget import ByteBudget
from fedward.server.enough_sites import why_too_few_remain
from fedward.server.finished_models import MODELS_FOLDER, StoredModel, common_spec
from fedward.server.training import require_same_release
from fedward.site.approvals import decide, note_study
from fedward.site.database import open_database
from fedward.site.gate.predictors import with_predictors
from fedward.site.gate.training_sets import require_training_set
from fedward.site.local_dataset import offer_of, scored_split, units_of
from fedward.site.policy import OPEN_POLICY, POLICY_FILE, Policy, RefusalError
from fedward.site.registry import Entry, Registry, SimulatedShare, checks_folder, home_of, store_of
from fedward.site.simulated import simulated_run_folders, sites_folder
from fedward.site.splits import SiteCases, by_part, in_cohort, load_split, save_split, split_of_finished
from fedward.site.state import run_folder
from fedward.storage.files import write_atomically
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE
from fedward.study import Study
from fedward.study.attributes import outcome_columns
from fedward.study.earlier_runs import learned_from, started_from
from fedward.study.model_spec import ModelSpec, agree, for_images_of
from fedward.study.recipe import provisional
from fedward.study.splits import Split

_PROBLEMS_SHOWN = 10
_POLL_SECONDS = 0.01
_MANY_IMAGES = 20
_OTHER_DATA = "For other data, add --data FOLDER --set dataset=NAME --set evaluation.sites=all."


@dataclass(frozen=True)
class Simulation:
    study: Study
    out: Path
    run: str
    sites: dict[str, int]
    """Each one's training cases."""
    alone: dict[str, Score] | None
    """The sites' test scores in a run where each trained alone."""
    warnings: tuple[str, ...]
    policy: Path
    """Every simulated site has a copy of this file."""
    verdict: Verdict | None = None
    """Whether the patients suffice for the study's ε."""

    @property
    def job(self) -> Path:
        return self.out / "job"


def prepare_simulation(
    study: Study,
    source: Source,
    out: Path,
    baseline: Path | None = None,
    resume: bool = False,
    scored: Sequence[RunRecord] = (),
    policy: Path | None = None,
) -> Simulation:
    """Checks the study against the data, and then writes the job into `out` and each simulated site's home."""
    if study.browsers.sites:
        raise InputError("browsers.sites: a simulation has no page to join from. Use a POC, or --set browsers=null.")
    if list(study.evaluation.runs) != [record.run for record in scored]:
        raise InputError("evaluation.runs: it names runs on a server. On one machine, use `fedward evaluate RUN`.")
    if not resume:
        require_empty(out)
    run = _interrupted_run(study, out) if resume else secrets.token_hex(6)
    terms = _policy_text(study, policy or (out / POLICY_FILE if resume else None))
    if not scored:
        started_from(study)
    alone = _scores_alone(study, baseline) if baseline else None
    report = check_dataset(source, study, cache=checks_folder(home_of(), study.dataset))
    if report.problems:
        more = len(lines := in_lines(report.problems)) - _PROBLEMS_SHOWN
        rest = [f"… and {more} more. `fedward data check` lists them all."] if more > 0 else []
        raise InputError("\n  ".join(["The data cannot be used:", *lines[:_PROBLEMS_SHOWN], *rest]))
    drawn = _split(study, report.dataset, run, resume, scored)
    sites, cohorts = taking_part(study, drawn), in_cohort(drawn)
    _check_sites(study, list(sites), list(drawn))
    if study.privacy.noise == "shared" and not scored:
        margin_of(study, sum(map(study.evaluation.trains_at, sites)))
    verdict = None
    if scored:
        _check_scored(study, scored, list(sites))
    else:
        training = {site: cases for site, cases in sites.items() if not study.evaluation.only_at(site)}
        spec = simulated_spec(study, report.dataset, training)
        design = provisional(study.in_dimensions(report.dataset.dimensions))
        _check_model(design, for_images_of(design, spec), len(training))
        verdict = simulated_verdict(study, report.dataset, training, spec)

    sizes = {site: sum(case.part == "train" for case in cases) for site, cases in cohorts.items()}
    warnings = tuple(map(str, report.warnings))
    simulation = Simulation(study, out.absolute(), run, sizes, alone, warnings, out / POLICY_FILE, verdict)
    try:
        if resume:
            shutil.rmtree(simulation.job, ignore_errors=True)
        export_job(study, simulation.job, run=run, poll_seconds=_POLL_SECONDS)
        write_atomically(simulation.policy, terms)
        sites_folder(run).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for site in drawn:
            register_share(study, source, site, home := sites_folder(run) / site)
            write_atomically(home / POLICY_FILE, terms)
            if not resume:
                save_split(run_folder(home, run), drawn, report.dataset)
            if Policy.read(home).require_approval:
                # Whoever rehearses a policy stands in for each steward.
                with open_database(home) as database:
                    decide(database, note_study(database, study), approved=True)
        for record in scored:
            _copy_model(record, simulation)
    except OSError as error:
        raise InputError(f"Cannot write to {error.filename or out}: {error.strerror}") from None
    return simulation


def taking_part(study: Study, drawn: SiteCases) -> SiteCases:
    """Returns each site's cases of the cohort, less the sites that will say that they have too few to train."""
    sites, left_out = in_cohort(drawn), {}
    trainers = list(filter(study.evaluation.trains_at, sites))
    if study.exclusions and trainers and not any(by_part(sites[site])["train"] for site in trainers):
        raise InputError("cohort: all of its cases are held out, and none is left to train on. Widen it.")
    for site in trainers:
        try:
            require_training_set(sites[site], study, smallest=1)
        except RefusalError as refusal:
            left_out[site] = refusal.cause
    if why := why_too_few_remain(study, len(trainers) - len(left_out), left_out):
        raise InputError(why)
    return {site: cases for site, cases in sites.items() if site not in left_out}


def register_share(study: Study, source: Source, site: str, home: Path) -> None:
    split = study.simulation.model_dump(include=set(Split.model_fields))
    share = SimulatedShare(**split, site=site, seed=study.seed)
    entry = Entry(**source.anchored(Path.cwd()).model_dump(include=set(Source.model_fields)), share=share)
    # Features and checks outlast the run, so that later runs can use them.
    Registry(datasets={study.dataset: entry}, store=store_of(home_of()).absolute()).write(home)


def simulated_spec(study: Study, dataset: Dataset, training: SiteCases) -> ModelSpec:
    """Returns what the sites will agree on, where their policy withholds nothing."""
    policy = Policy(attributes="all", smallest_cell=1)
    offers = {s: with_predictors(offer_of(dataset, own), study, dataset, own, policy) for s, own in training.items()}
    return agree(study, offers)


def simulated_verdict(
    study: Study, dataset: Dataset, training: SiteCases, spec: ModelSpec, counts: Mapping[str, int] | None = None
) -> Verdict | None:
    """With `counts` of other sites' patients, the data shows only the outputs and the kind of patient."""
    units = {site: units_of(study.privacy, by_part(cases)["train"]) for site, cases in training.items()}
    every = [unit for own in units.values() for unit in own]
    mixed = sum(len(unit) >= _MANY_IMAGES and len({case.names for case in unit}) > 1 for unit in every)
    counts = counts or {site: len(own) for site, own in units.items()}
    known = Patients(counts, len(spec.outputs), 2 * mixed > len(every))
    return judge_patients(study.in_dimensions(dataset.dimensions), len(counts), known)


def _policy_text(study: Study, file: Path | None) -> bytes:
    if not file:
        return OPEN_POLICY.encode()
    Policy.of_file(file).require(study)
    return file.read_bytes()


def _split(study: Study, dataset: Dataset, run: str, resume: bool, scored: Sequence[RunRecord]) -> SiteCases:
    """Returns each site's cases. A resumed run keeps its own, and a finished model is tested on its own."""
    if resume:
        kept = (load_split(run_folder(home, run), dataset) for home in sites_folder(run).glob("*/"))
        if not (split := next(kept, None)):
            raise InputError(f"--resume: the sites' state is not in {sites_folder(run)}, so the run cannot go on.")
        return split
    earlier = []
    for record in scored:
        try:
            earlier.append((record.study.dataset, split_of_finished(simulated_run_folders(record), dataset)))
        except RefusalError as doubt:
            # Of another dataset, the split serves only to find images that both have.
            if record.study.dataset == study.dataset:
                raise InputError(
                    f"{record.folder} cannot be scored on its own test cases. {doubt} {_OTHER_DATA}"
                ) from None
    own = next((split for name, split in earlier if name == study.dataset), None)
    drawn = own or partition(_with_parts(study, dataset), study.simulation, study.seed)
    split = scored_split(study, drawn, {site: study.evaluation.only_at(site) for site in drawn}, earlier)
    if not any(in_cohort(split).values()):
        raise InputError(f"The data has no test case that the model was not trained on. {_OTHER_DATA}")
    return split


def _with_parts(study: Study, dataset: Dataset) -> list[Case]:
    """Draws the parts. Patients keep those of a run that the model starts from, as they would at a real site."""
    cases = assign_parts(dataset.whole.cases, study.holdout, study.seed)
    for run in () if study.evaluation.runs else learned_from(study):
        record, same = RunRecord(run.folder), run.study.dataset == study.dataset
        try:
            split = split_of_finished(simulated_run_folders(record) if record.rows else {}, dataset)
        except RefusalError:
            if same and (run.study.task, outcome_columns(run.study.target)) != (
                study.task,
                outcome_columns(study.target),
            ):
                doubt = f"there is no record here of which cases of {study.dataset} trained {run.study.name}"
                raise InputError(f"model.pretrained: {doubt}. If this is other data, name another `dataset`.") from None
            continue
        trained = (case for site, own in split.items() if run.study.evaluation.trains_at(site) for case in own)
        # Under another name, the split serves only to keep images that both datasets have out of the test.
        parts = {case.patient: case.part for case in trained if same or case.part != "test"}
        cases = [replace(c, part=parts.get(c.patient, c.part)) if same or c.part == "test" else c for c in cases]
    return cases


def _interrupted_run(study: Study, out: Path) -> str:
    record = RunRecord(out)
    if record.finished:
        raise InputError(f"--resume: the run in {out} has finished.")
    require_same_release(record.started)
    if key := record.first_difference(study):
        raise InputError(f"--resume: the run in {out} began with another `{key}`. Give the same study and --set.")
    return record.run


def _check_sites(study: Study, sites: list[str], every: list[str]) -> None:
    apart = [] if study.evaluation.sites == "all" else study.evaluation.sites
    for key, named in (("simulation.slowdown", study.simulation.slowdown), ("evaluation.sites", apart)):
        for site in set(named) - set(every):
            raise InputError(f"{key}: got {site!r}; the sites are {', '.join(every)}")
    if not (study.evaluation.runs or (sites := [site for site in sites if site not in apart])):
        raise InputError("evaluation.sites: it lists every site, and leaves none to train")
    if study.holdout.folds == "sites" and len(sites) < 2:
        raise InputError("holdout.folds: to leave one site out, two must train")
    for key, count in (("quorum", study.strategy.quorum), ("sites_per_round", study.strategy.sites_per_round)):
        if count and count > len(sites):
            raise InputError(f"strategy.{key}: got {count}; there are {len(sites)} sites")


def _check_scored(study: Study, scored: Sequence[RunRecord], sites: list[str]) -> None:
    common_spec(study, [StoredModel.read(record) for record in scored], sites)
    drawn = [one.simulation.model_dump(include=set(Split.model_fields)) for one in (scored[0].study, study)]
    for record in (record for record in scored if record.study.dataset == study.dataset):
        # Simulated sites are drawn from one dataset, so a name means the same cases only under the same draw.
        by_site = study.evaluation.sites or record.personalised()
        theirs = record.study.simulation.model_dump(include=set(Split.model_fields))
        if drawn[0] != drawn[1] or (by_site and theirs != drawn[1]):
            raise InputError(f"{record.folder} split the data into other sites than this study's. {_OTHER_DATA}")


def _copy_model(record: RunRecord, simulation: Simulation) -> None:
    """Puts it where a real server and real sites would still have it."""
    copies = {
        record.folder / name: simulation.out / MODELS_FOLDER / record.run / name for name in (LEDGER_FILE, MODEL_FILE)
    }
    for site, folder in simulated_run_folders(record).items():
        if record.personalised() and site in simulation.sites and (folder / MODEL_FILE).exists():
            copies[folder / MODEL_FILE] = run_folder(sites_folder(simulation.run) / site, record.run) / MODEL_FILE
    for original, copy in copies.items():
        write_atomically(copy, original.read_bytes())


def _check_model(study: Study, spec: ModelSpec, sites: int) -> None:
    from fedward.training.losses import build_loss
    from fedward.training.network import Network

    build_loss(study)
    ByteBudget(study, Network(study, spec).layout, sites)


def _scores_alone(study: Study, baseline: Path) -> dict[str, Score]:
    record = RunRecord(baseline)
    if record.study.strategy.keep_local != "all" or not (test := record.test()):
        raise InputError(f"--baseline: {baseline} is not a finished run with strategy.name: local.")
    splitting = {
        "task": True,
        "dataset": True,
        "outcome": True,
        "cohort": True,
        "seed": True,
        "holdout": {"validation", "test", "method"},
        "simulation": set(Split.model_fields),
    }
    theirs, ours = (one.model_dump(include=splitting) for one in (record.study, study))  # type: ignore[arg-type]
    for key in (key for key in splitting if theirs[key] != ours[key]):
        raise InputError(f"--baseline: {baseline} differs in `{key}`, so its sites were tested on other cases.")
    return test.sites
