"""Rounds under secure aggregation: the sites' updates lie on a grid of integers, and go through a secure sum."""

import numpy as np

from fedward.compression.linear import Grid, whole_weight
from fedward.errors import PayloadError, RunError
from fedward.metrics.statistics import Statistics
from fedward.privacy.secure_sum.residues import Residues
from fedward.server.contributions import Weighted
from fedward.server.coordinator import Coordinator
from fedward.server.received import Report
from fedward.server.secure_directions import SumDirections
from fedward.server.secure_sum import SecureSum, SecureSumServer
from fedward.study import study_hash
from fedward.study.privacy import GREATEST_SUMMED_SHARE, hides_each
from fedward.wire.messages import SECOND_SUM_ID, GridTerms, Refine, Train, Trained
from fedward.wire.signed_terms import in_subrun, setup_hash, terms_of, terms_of_second
from fedward.wire.update import Layout, Update


def train_securely(coordinator: Coordinator) -> None:
    sums = SecureSumServer(coordinator.session, coordinator.progress.round + 1)
    if not coordinator.progress.shares.keys() >= set(sums.sites):
        coordinator.contributions.shares(sums.sites, {})
    network = coordinator.enrolment.network
    setup = setup_hash(coordinator.enrolment.spec, network.read(network.whole))
    directions = SumDirections(coordinator, len(sums.sites)) if coordinator.study.compression.uplink.projects else None
    while number := coordinator.next_round:
        reports, failure = _run_round(coordinator, sums, number, setup, directions)
        # A site weighs its own update, so these reports set the next round's weights.
        coordinator.contributions.shares(sums.sites, reports)
        coordinator.commit()
        if directions:
            directions.forget(number)
        if failure:
            raise failure
    if directions:
        directions.forget(coordinator.progress.round + 1)


def _run_round(
    coordinator: Coordinator, sums: SecureSumServer, number: int, setup: str, directions: SumDirections | None
) -> tuple[dict[str, Report], RunError | None]:
    """The sites' reports, and any failure that ends the run once the round is committed."""
    study, progress, failure = coordinator.study, coordinator.progress, None
    layout, model, secure_sum = coordinator.model.layout, coordinator.model.latest, sums.begin(number, number)
    weights = {site: whole_weight(progress.shares[site]) for site in secure_sum.members}
    terms = directions.first(number) if directions else GridTerms((), tuple(progress.ranges))
    terms = terms._replace(weights=secure_sum.by_place(weights, 0))
    grid = Grid(study.compression.uplink, layout, study.seed, number, *terms)

    def task_for(site: str) -> Train:
        return coordinator.train_task(site, number, number)._replace(grid_terms=terms)

    def read(site: str, task: Train, reply: Trained) -> tuple[bytes, tuple[Report, Statistics | None]]:
        return reply.payload, (Report(site, task, reply), coordinator.replies.read_validation(site, reply))

    replies = secure_sum.collect(Residues.of(grid.bits, *grid.zeros()), task_for, read)
    reports = {site: report for site, (report, _) in replies.items()}
    weights = {site: weights[site] for site in reports}
    if not hides_each(list(weights.values())):
        raise RunError(
            f"In round {number} one site would weigh more than {GREATEST_SUMMED_SHARE:.0%} of those that are"
            " left, so the sum would not hide it. Lower strategy.max_weight."
        )
    signed = terms_of(study_hash(study), setup, task_for(next(iter(reports))), model.weights)
    mean, ranges = _open(secure_sum, signed, grid, layout, number)
    if directions:
        second = directions.second(number, mean.delta, ranges)
        refined = None
        try:
            # A second sum that lacked one of the first's sites would give that site away. The rest then waits a round.
            if secure_sum.stayed == list(weights):
                refined = _refine(coordinator, sums, number, weights, second, signed)
        except RunError as error:
            # Sites repeat an opened sum only with the same sites. Under a quorum, a resumed run may have others.
            if not study.strategy.quorum:
                raise
            failure = error
        more, later_ranges = refined or (Update(np.zeros_like(mean.delta)), second.ranges)
        mean = Update(mean.delta + more.delta, mean.buffers)

    coordinator.validated(number - 1, {site: statistics for site, (_, statistics) in replies.items()}, model)
    for report in reports.values():
        coordinator.contributions.accept(report)
    whole = sum(weights.values())
    coordinator.apply(number, mean, [Weighted(report, weights[site] / whole, None) for site, report in reports.items()])
    if directions:
        directions.learn(number, mean.delta, ranges, later_ranges)
    else:
        progress.ranges = ranges
    return reports, failure


def _refine(
    coordinator: Coordinator,
    sums: SecureSumServer,
    number: int,
    weights: dict[str, int],
    terms: GridTerms,
    first_terms: bytes,
) -> tuple[Update, list[float]] | None:
    """The round's second sum, or None where a site drops out of it."""
    assert terms.directions
    study, layout = coordinator.study, Layout(coordinator.model.layout.parameters)
    task = Refine(coordinator.session.run, SECOND_SUM_ID + number, terms.ranges, terms.directions)
    secure_sum = sums.begin(task.update_id, number, among=weights)
    if secure_sum.members != list(weights):
        return None
    terms = terms._replace(weights=secure_sum.by_place(weights, 0))
    grid = Grid(study.compression.uplink, layout, study.seed, task.update_id, *terms)
    zero = Residues.of(grid.bits, *grid.zeros())
    if len(secure_sum.collect(zero, lambda _: task, lambda site, _, reply: (reply.payload, None))) < len(weights):
        return None
    signed = terms_of_second(in_subrun(coordinator.session.subrun, first_terms), task)
    return _open(secure_sum, signed, grid, layout, number)


def _open(secure_sum: SecureSum, terms: bytes, grid: Grid, layout: Layout, number: int) -> tuple[Update, list[float]]:
    """The weighted mean, and the ranges that would have suited it."""
    short, long = secure_sum.reveal(terms).signed()
    try:
        # Each site puts a zero first.
        if long[0]:
            raise PayloadError("its check value is wrong")
        mean, ranges = grid.decode(short, long, secure_sum.survivors)
        layout.validate(mean)
    except PayloadError as error:
        raise RunError(f"The sum of round {number} is unusable, by an unknown site's fault: {error}.") from None
    return mean, ranges
