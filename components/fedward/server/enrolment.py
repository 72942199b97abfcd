"""Before training: settle the model's inputs and outputs, and see that every site has the same first model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fedward.compression.lossless import pack_exactly
from fedward.errors import RunError
from fedward.server.checkpoint import Counts
from fedward.server.counting import SiteCounts
from fedward.server.queries import ask_all, count_of
from fedward.server.session import Session
from fedward.storage.ledger import Agreed, Joined, Simulated, UnusableGpu
from fedward.study.model_spec import ModelSpec
from fedward.training.network import Network
from fedward.wire.messages import Describe, Described, Setup


class FirstModel(NamedTuple):
    network: Network
    head: bytes = b""
    """The sites need this, beside their pretrained weights, to build the same."""
    probe: Network | None = None
    """A probe for segmentation that was fitted beside the network. It stands in as the model of round 0."""


@dataclass(frozen=True)
class Enrolment:
    spec: ModelSpec
    network: Network
    counts: dict[str, Counts]
    probe: Network | None = None


def describe(session: Session) -> dict[str, Described]:
    """Asks every site, those that only evaluate too, what it is and what it offers."""
    described: dict[str, Described] = ask_all(session, session.sites, lambda site: Describe(session.run))
    for site, reply in described.items():
        if reply.unusable_gpu:
            session.note_once(UnusableGpu(site=site))
        if split := reply.simulated:
            # Single precision has changed its last digits.
            session.note_once(Simulated(site=site, **split._asdict() | {"alpha": float(f"{split.alpha:.6g}")}))
    for place, attribute in enumerate(session.study.evaluation.attributes):
        if all(place in reply.forbidden_attributes for reply in described.values()):
            raise RunError(
                f"evaluation.subgroups: no site's policy allows figures by {attribute.name}, so nothing was begun. "
                "Leave it out of the study, or ask the stewards to list it under `attributes` in their policy.yaml."
            )
    return described


def agreed_on(spec: ModelSpec, parameters: int) -> Agreed:
    outputs, channels = list(spec.outputs), list(spec.channels)
    return Agreed(outputs=outputs, parameters=parameters, per_patient=spec.per_patient, channels=channels)


def enrol(session: Session, spec: ModelSpec, counts: Mapping[str, SiteCounts], first: FirstModel) -> Enrolment:
    network, weights = first.network, first.network.read(first.network.whole)
    setup = Setup(session.run, spec, weights.digest(), head=first.head)
    replies = ask_all(session, session.sites, lambda site: setup)
    if lacking := [site for site, reply in replies.items() if not reply.ready]:
        whole = setup._replace(first_model=pack_exactly(weights.buffers))
        replies |= ask_all(session, lacking, lambda site: whole)
    session.note_once(agreed_on(spec, network.layout.size))
    enrolled = {}
    for site in session.sites:
        if not replies[site].ready:
            raise RunError(f"Site {site} could not take the first model.")
        shown, size = counts[site]
        core = next((count_of(total) for total in replies[site].totals), None)
        shown = shown._replace(core_cases=shown.cases and min(core or shown.cases, shown.cases))
        session.note_once(Joined(site=site, **shown._asdict()))
        enrolled[site] = shown._replace(cases=size, core_cases=size) if session.study.privacy.differential else shown
        session.dispatcher.held[site] = {0}
    session.dispatcher.layout = network.layout
    return Enrolment(spec, network, enrolled, first.probe)
