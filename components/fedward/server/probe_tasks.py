"""What the server asks of the sites for the probe: features, sums over them, and scores of candidate heads."""

import math
from functools import cached_property

import numpy as np

from fedward.compression.wire import require
from fedward.evaluation.scoring import Scoring
from fedward.ledger import Extracting, Trouble
from fedward.messages import (
    FEATURE_PARTS,
    PROBE_TICKET,
    Extract,
    HeadsTried,
    Sum,
    Summed,
    TryHeads,
    decode_statistics,
)
from fedward.metrics.statistics import Statistics, total
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.shared_noise import grid_step, margin_of
from fedward.probe.head import pack_floats, unpack_floats
from fedward.probe.private import Noised
from fedward.probe.tuning import Candidates
from fedward.server.enrolment import leave_out
from fedward.server.replies import UNSTATED
from fedward.server.secure_sum import SecureSumServer
from fedward.server.session import Session
from fedward.signed_terms import terms_of_sum
from fedward.study import study_hash
from fedward.study.signature import Signature
from fedward.update import Array

SUMS_FOLDER = "sums"
"""What a resumed run needs of a private probe that was under way."""


class ProbeTasks:
    def __init__(self, session: Session, signature: Signature, weights_hash: bytes) -> None:
        self._session, self._signature, self._weights_hash = session, signature, weights_hash
        self.scoring = Scoring(session.study.target, signature.outputs)
        self.round = int(session.study.strategy.probe_only)
        """For the ledger: a probe that training goes on from belongs to the set-up."""
        self.by_site: dict[str, Array] = {}
        """The last sum's parts, unless they are hidden."""
        self.contributors: list[str] = []
        """The sites in the last sum."""

    def extract(self) -> None:
        """No site waits for another, and the ledger shows how far the slowest is."""
        session = self._session
        done, shown = dict.fromkeys(session.sites, 0), 0

        def task_for(site: str) -> Extract:
            return Extract(session.run, self._signature, done[site])

        for answer in session.gather(list(done), task_for, 0):
            if isinstance(answer.outcome, Trouble):
                leave_out(session, [answer.outcome])
                del done[answer.site]
            else:
                done[answer.site] += 1
                if done[answer.site] < FEATURE_PARTS:
                    session.dispatcher.ask(answer.site, task_for(answer.site), 0)
            while shown < min(done.values()):
                session.ledger.append([Extracting(share=(shown := shown + 1) / FEATURE_PARTS)])

    def sum(self, task: Sum, size: int) -> Noised:
        return (self._hidden_sum if self._session.study.privacy.secure_aggregation else self._plain_sum)(task, size)

    @cached_property
    def secure_sums(self) -> SecureSumServer:
        sums, study = SecureSumServer(self._session, self.round), self._session.study
        if study.privacy.noise == "shared":
            # A site sizes its share of the noise for one cohort, and gives it to no other.
            sums.keep_cohort(self._session.folder / SUMS_FOLDER / "cohort.safetensors")
            margin_of(study, len(sums.sites))
        return sums

    def _plain_sum(self, task: Sum, size: int) -> Noised:
        def read(site: str, task: Sum, reply: Summed) -> Noised:
            return Noised(unpack_floats(reply.values, (size,))[0], reply.noise)

        replies = self._session.collect(self._session.sites, lambda site: task, read, self.round)
        self.by_site, self.contributors = {site: one.values for site, one in replies.items()}, list(replies)
        return Noised(added(list(self.by_site.values())), math.hypot(*(one.noise for one in replies.values())))

    def _hidden_sum(self, task: Sum, size: int) -> Noised:
        secure_sum = self.secure_sums.begin(PROBE_TICKET + task.stage, self.round)
        task = task._replace(members=secure_sum.by_place(dict.fromkeys(secure_sum.members, 1), 0))
        zero = Residues.of_counts(np.zeros(size))
        noises = secure_sum.collect(zero, lambda site: task, lambda site, task, reply: (reply.values, reply.noise))
        terms = terms_of_sum(study_hash(self._session.study), self._weights_hash, self._signature, task)
        self.contributors = list(noises)
        return Noised(secure_sum.reveal(terms).signed()[1] * grid_step(size), math.hypot(*noises.values()))

    def validate(self, candidates: Candidates, histograms: bool) -> dict[str, list[Statistics]]:
        """Each candidate's statistics, from the sites that give any."""
        session, layouts = self._session, self.scoring.layouts(histograms)
        heads, variants = candidates.scales.shape
        task = TryHeads(session.run, heads, variants, pack_floats(*candidates), histograms)

        def read(site: str, task: TryHeads, reply: HeadsTried) -> list[Statistics]:
            scored = [one for coded in reply.tallies if (one := decode_statistics(coded, layouts)) is not None]
            require(len(scored) in (0, candidates.scales.size))
            for statistics in scored:
                require(statistics.schema == tuple(layouts[-2]))
                self.scoring.validate(statistics, UNSTATED)
            return scored

        replies = session.collect(session.sites, lambda site: task, read, self.round)
        return {site: scored for site, scored in replies.items() if scored}

    def validate_together(self, candidates: Candidates, histograms: bool) -> list[Statistics]:
        return [total(each) for each in zip(*self.validate(candidates, histograms).values(), strict=True)]


def added(parts: list[Array]) -> Array:
    """In double precision and in order, so that the sum of the same sites is the same."""
    summed = np.zeros(parts[0].size)
    for part in parts:
        summed += part
    return summed
