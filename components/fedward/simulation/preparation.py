"""Everything that can be refused is refused here, before a file is written or a process started."""

import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedward.data.check import check_dataset
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.job import export_job, require_empty
from fedward.ledger import Score, Started
from fedward.server.budget import Budget
from fedward.site.holdings import offer_of
from fedward.site.registry import Entry, Registry, SimulatedShare
from fedward.study import Study
from fedward.study.model import Split
from fedward.study.signature import Signature, agree

_PROBLEMS_SHOWN = 10
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Simulation:
    study: Study
    out: Path
    run: str
    sites: tuple[str, ...]
    alone: dict[str, Score] | None
    """The sites' test scores in a run where each trained alone."""
    warnings: tuple[str, ...]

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
) -> Simulation:
    """Check the study against the data; then write the job, and each simulated site's registry, into `out`."""
    if study.browsers.sites:
        raise InputError("browsers.sites: a simulation has no page to join from. Use a POC, or --set browsers=null.")
    run = _interrupted_run(study, out) if resume else None
    if not resume:
        require_empty(out)
    alone = _scores_alone(study, baseline) if baseline else None
    report = check_dataset(source, study)
    if report.problems:
        more = len(report.problems) - _PROBLEMS_SHOWN
        rest = [f"… and {more} more. `fedward data check` lists them all."] if more > 0 else []
        raise InputError("\n  ".join(["The data cannot be used:", *map(str, report.problems[:_PROBLEMS_SHOWN]), *rest]))
    sites = partition(assign_parts(report.dataset.cases, study.holdout, study.seed), study.simulation, study.seed)
    _check_sites(study, list(sites))
    signature = agree(study, {site: offer_of(report.dataset, cases) for site, cases in sites.items()})
    _check_model(study, signature, len(sites))

    simulation = Simulation(
        study, out.absolute(), run or secrets.token_hex(6), tuple(sites), alone, tuple(map(str, report.warnings))
    )
    try:
        if resume:
            shutil.rmtree(simulation.job, ignore_errors=True)
        export_job(study, simulation.job, run=simulation.run, poll_seconds=_POLL_SECONDS)
        for site in sites:
            register_share(study, source, site, out / "sites" / site)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}") from None
    return simulation


def register_share(study: Study, source: Source, site: str, home: Path) -> None:
    split = study.simulation.model_dump(include=set(Split.model_fields))
    share = SimulatedShare(**split, site=site, seed=study.seed)
    entry = Entry(**source.anchored(Path.cwd()).model_dump(include=set(Source.model_fields)), share=share)
    Registry(datasets={study.dataset: entry}).write(home)


def _interrupted_run(study: Study, out: Path) -> str:
    record = RunRecord(out)
    if record.finished:
        raise InputError(f"--resume: the run in {out} has finished.")
    if key := record.first_difference(study):
        raise InputError(f"--resume: the run in {out} began with another `{key}`. Give the same study and --set.")
    return record.entries(Started)[0].run


def _check_sites(study: Study, sites: list[str]) -> None:
    for site in study.simulation.slowdown.keys() - set(sites):
        raise InputError(f"simulation.slowdown: got {site!r}; the sites are {', '.join(sites)}")
    for key, count in (("quorum", study.strategy.quorum), ("sites_per_round", study.strategy.sites_per_round)):
        if count and count > len(sites):
            raise InputError(f"strategy.{key}: got {count}; there are {len(sites)} sites")


def _check_model(study: Study, signature: Signature, sites: int) -> None:
    from fedward.training.losses import build_loss
    from fedward.training.network import Network

    build_loss(study)
    Budget(study, Network(study, signature).layout, sites)


def _scores_alone(study: Study, baseline: Path) -> dict[str, Score]:
    record = RunRecord(baseline)
    if record.study.strategy.keep_local != "all" or not (test := record.test()):
        raise InputError(f"--baseline: {baseline} is not a finished run with strategy.name: local.")
    splitting = {"task": True, "dataset": True, "seed": True, "holdout": True, "simulation": set(Split.model_fields)}
    theirs, ours = (one.model_dump(include=splitting) for one in (record.study, study))  # type: ignore[arg-type]
    for key in (key for key in splitting if theirs[key] != ours[key]):
        raise InputError(f"--baseline: {baseline} differs in `{key}`, so its sites were tested on other cases.")
    return test.sites
