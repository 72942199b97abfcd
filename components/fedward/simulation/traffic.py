"""What a study will move under each codec, before it is run."""

from dataclasses import dataclass

import numpy as np

from fedward.compression.codec import Context
from fedward.compression.codecs import compress
from fedward.compression.linear import Grid, exact_bytes
from fedward.compression.pacing import ENVELOPE_BYTES, least_bytes, link_budget, schedule_of
from fedward.privacy.secure_sum.cost import protocol_bytes
from fedward.privacy.secure_sum.residues import Residues
from fedward.probe.private import STAGE_SHARES
from fedward.probe.queries import Shapes
from fedward.study import Study
from fedward.study.compression import CODEC_DEFAULTS, Link
from fedward.study.model_spec import assumed_spec
from fedward.study.predictors import MOST_COLUMNS, Predictor
from fedward.study.recipe.transport import recommended_link
from fedward.wire.update import Layout


@dataclass(frozen=True)
class Estimate:
    link: Link
    total: int
    """Both ways, for all sites."""


@dataclass(frozen=True)
class Plan:
    layout: Layout
    sites: int
    estimates: list[Estimate]
    """For each codec at its defaults, used both ways."""
    recommended: Estimate
    """What the recipe would choose."""
    as_written: int
    least: int
    """What envelopes, buffers and scores take whatever the codec."""

    def recommend(self, budget: int | None) -> Estimate | None:
        """The least lossy codec that fits. None where nothing does."""
        by_codec = {estimate.link.codec: estimate for estimate in self.estimates}
        if budget is None:
            return self.recommended
        for estimate in (by_codec["none"], by_codec["fp16"]):
            if estimate.total <= budget:
                return estimate
        return (
            Estimate(Link.model_validate({"codec": "adaptive", "budget": budget // 2}), budget)
            if budget // 2 > self.least // 2
            else None
        )


def plan_study(study: Study, sites: int) -> Plan:
    layout = _layout(study)
    updates, steps = schedule_of(study, sites)
    least = least_bytes(layout, updates, sites)
    random = np.random.default_rng(0)
    # Laplace noise has about the tails of a real update, which is all that the fixed codecs' sizes depend on.
    sample = random.laplace(size=layout.size).astype(np.float32)

    def one_way(link: Link, payloads: int) -> int:
        if link.codec == "adaptive":
            return max(link_budget(link, layout.nbytes, updates), least)
        payload = len(compress(link, sample, Context(layout.shapes, random)))
        # A site that has missed several deltas gets the whole model if that is smaller.
        return least + min(payloads * payload, updates * 4 * layout.size)

    def both_ways(link: Link) -> Estimate:
        return Estimate(link, one_way(link, updates) + one_way(link, steps * sites))

    estimates = [both_ways(Link(codec=codec)) for codec in CODEC_DEFAULTS]
    recommended = both_ways(Link.model_validate(recommended_link(study)[0]))
    uplink, (sent, received) = study.compression.uplink, protocol_bytes(sites)
    down = one_way(study.compression.downlink, steps * sites)
    if uplink.projects:
        # A round has two sums, and each way its payload is at least as large as their protocol.
        envelopes = least + updates * ENVELOPE_BYTES
        up = max(link_budget(uplink, layout.nbytes, updates), envelopes + updates * (4 * sent + exact_bytes(layout)))
        down = max(down, envelopes + updates * 4 * received)
    elif study.privacy.secure_aggregation:
        grid = Grid(uplink, layout, study.seed, 1, [1] * sites, ())
        up = least + updates * (Residues.of(grid.bits, *grid.zeros()).packed_size + sent + received)
    else:
        up = one_way(uplink, updates)
    return Plan(layout, sites, estimates, recommended, up + down, 2 * least)


def _layout(study: Study) -> Layout:
    from fedward.training.network import Network

    # Only a foundation model's size depends on its published files.
    model = study.model if study.model.is_backbone else study.model.model_copy(update={"pretrained": None})
    return Network(study.model_copy(update={"model": model}), assumed_spec(study)).layout


def probe_bytes(study: Study) -> tuple[int, int]:
    """Of one site's sums, and of the pretrained weights."""
    from fedward.training.network import Network

    network = Network(study, spec := assumed_spec(study))
    each = 8 if study.privacy.secure_aggregation else 4
    if study.target.dense:
        return each * network.layout.size * (study.training.local_steps or 0), 0
    # Only the sites know how many columns the predictors take.
    most = Predictor("", "category", ("",) * (MOST_COLUMNS + 1))
    shapes = Shapes.of(
        study, spec._replace(predictors=(most,) * bool(study.predictors)), len(network.tensors()["centre"])
    )
    private = shapes.of_sum("gram") + len(STAGE_SHARES) * shapes.of_sum("gradient")
    values = private if study.privacy.differential else sum(map(shapes.exact.size, range(shapes.exact.stages)))
    return values * each, network.whole.nbytes
