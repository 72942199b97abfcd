"""The probe at the server: from the sites' sums to a head, and to each site's Shapley value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedward.errors import RunError
from fedward.heads.base import Candidates, Fit, Linear
from fedward.heads.newton import MOST_COEFFICIENTS, NewtonFit
from fedward.metrics.statistics import total
from fedward.probe.head import Head, stated_shift
from fedward.probe.private import Noised, fit_privately
from fedward.probe.queries import SumKind
from fedward.probe.shapley import Coalition, shapley_values
from fedward.server.coordinator import Coordinator
from fedward.server.predictors import coefficients_of
from fedward.server.probe_tasks import NOTHING_TO_LEARN, ExactSites, ProbeTasks
from fedward.server.queries import Pooled, added
from fedward.server.session import Session
from fedward.server.stored_sums import StoredSums
from fedward.storage.files import load_arrays, save_arrays
from fedward.storage.ledger import Contribution, Probed
from fedward.study.model_spec import ModelSpec

HEAD_FILE = "head.safetensors"
_MESSAGE_BYTES = 8_000_000


def find_head(session: Session, spec: ModelSpec, weights_hash: bytes, width: int) -> Head:
    """A resumed run takes the head that it had found."""
    file, tasks = session.folder / HEAD_FILE, ProbeTasks(session, spec, weights_hash, width)
    if not file.exists() or session.last(Probed) is None:
        if width and not session.subrun:
            tasks.extract()
        study, sites = session.study, ExactSites(tasks)
        head, probed = _private(session, tasks) if study.privacy.differential else _exact(session, tasks, sites)
        # Fine-tuning would move the features, and a private fit has no exact sums.
        wanted = width and sites.sums and study.strategy.probe_only and not session.subrun
        familiar = tasks.find_familiar(sites.sums[0].values) if wanted else None
        save_arrays(file, head.tensors() | (familiar.tensors() if familiar else {}))
        session.record(Probed(features=width, **probed))
    StoredSums(tasks.pooling).discard()
    return Head.of(load_arrays(file)[0])


def commit_fit(coordinator: Coordinator) -> None:
    """Commits the one round of a model that was fitted from sums, and so is whole before any update."""
    session, counts = coordinator.session, coordinator.progress.counts
    if not (coordinator.next_round and (probed := session.last(Probed))):
        return
    by_patient = session.study.pools_features and any(own.patients for own in counts.values())
    sizes = {site: own.patients if by_patient else own.cases for site, own in counts.items() if site in probed.sites}
    known = [size for size in sizes.values() if size] or [1]
    weights = {site: size or sum(known) / len(known) for site, size in sizes.items()}
    for site, weight in weights.items():
        unmeasured: dict[str, Any] = dict.fromkeys(("quality", "agreement", "loss"))
        share = weight / sum(weights.values())
        session.note(
            Contribution(round=1, site=site, version=0, weight=share, size=sizes[site], staleness=0, **unmeasured)
        )
    coordinator.commit()


def _exact(session: Session, tasks: ProbeTasks, sites: ExactSites) -> tuple[Head, dict[str, Any]]:
    study, outputs = session.study, tasks.scoring.outputs
    if isinstance(exact := tasks.shapes.exact, NewtonFit) and exact.count > MOST_COEFFICIENTS:
        raise RunError(f"predictors: they give {exact.count:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}.")
    try:
        if not (fit := exact.fit(sites)).learned.any():
            raise RunError(NOTHING_TO_LEARN)
        wanted = study.strategy.probe_only and not session.subrun
        valued = _shapley(session, tasks, sites.sums, fit) if wanted else {}
    except np.linalg.LinAlgError:
        raise RunError("A site's sums are impossible: no features could give its Gram matrix.") from None
    return Head.fitted(fit, stated_shift(study, outputs, fit.prior), tasks.shapes.head.predictors), valued | {
        "coefficients": coefficients_of(fit, tasks.shapes.head, tasks.spec),
        "sites": (given := sites.sums[0].sites),
        "sites_left_out": [site for site in session.sites if site not in given],
        "labels_left_out": [name for name, known in zip(outputs, fit.learned, strict=True) if not known],
        "ridge": fit.ridge,
        "validated": fit.validated,
        "calibrated": (fit.validated or bool(fit.coefficients)) and study.training.class_weights == "none",
    }


def _shapley(session: Session, tasks: ProbeTasks, sums: Sequence[Pooled], fit: Fit) -> dict[str, Any]:
    """A coalition's head comes from its own sums, with the ridge and the calibration that suit all sites together."""
    sites, scoring = sums[0].sites, tasks.scoring
    comparable = all(one.sites == sites and one.parts[1:] for one in sums)
    if not (scored := comparable and tasks.validate(Candidates.of([fit.linear]), False)):
        return {}
    chance, sign = scoring.target.chance(total(own[0] for own in scored.values())), scoring.target.main.sign

    def head_of(coalition: Coalition) -> Linear:
        return fit.refit([added([one.parts[place] for place in sorted(coalition)], one.values.size) for one in sums])

    def worths_of(coalitions: Sequence[Coalition]) -> list[float]:
        worths: list[float] = []
        at_once = min(math.ceil(_MESSAGE_BYTES / (4 * fit.linear.weights.size)), 1024)
        for start in range(0, len(coalitions), at_once):
            heads = [head_of(one) for one in coalitions[start : start + at_once]]
            if (replies := tasks.validate(Candidates.of(heads), False)).keys() != scored.keys():
                raise _OtherCasesError
            scores = (
                scoring.pool(dict(zip(replies, each, strict=True))) for each in zip(*replies.values(), strict=True)
            )
            worths += [0.0 if (main := scoring.main(score)) is None else sign * (main - chance) for score in scores]
        return worths

    try:
        values, errors, gain = shapley_values(len(sites), worths_of, session.study.seed)
    except _OtherCasesError:
        return {}
    by_site = {"shapley": values, "shapley_errors": errors}
    return {name: dict(zip(sites, own, strict=True)) for name, own in by_site.items() if own} | {"gain": gain}


class _OtherCasesError(Exception):
    """A site dropped out, so the coalitions were not all scored on the same cases."""


def _private(session: Session, tasks: ProbeTasks) -> tuple[Head, dict[str, Any]]:
    def ask(stage: int, kind: SumKind, parameters: bytes) -> Noised:
        return sums.get(stage, lambda: tasks.sum(stage, kind, parameters))

    study, sums = session.study, StoredSums(tasks.pooling)
    head, prior, calibrated = fit_privately(tasks.shapes, ask)
    if not all(np.isfinite(array).all() for array in head.tensors().values()):
        raise RunError("The probe's head is not finite: a site's sums are impossible.")
    head = head._replace(bias=head.bias + stated_shift(study, tasks.scoring.outputs, prior))
    return head, sums.for_ledger() | {"calibrated": calibrated and study.training.class_weights == "none"}
