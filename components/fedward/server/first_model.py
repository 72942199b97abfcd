"""The model that a run starts from: the pretrained weights at every site, and the probe's head on them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedward.errors import RunError
from fedward.machine.resources import free_memory
from fedward.probe.head import Head
from fedward.server.enrolment import FirstModel
from fedward.server.probing import find_head
from fedward.server.queries import ask_all
from fedward.server.session import Session
from fedward.server.voxel_probing import fitted_probe
from fedward.storage.files import load_arrays
from fedward.storage.ledger import MODEL_FILE, Pretrained
from fedward.study import Study
from fedward.study.earlier_runs import EarlierRun, started_from
from fedward.study.model_spec import ModelSpec
from fedward.study.predictors import columns_of
from fedward.text.wording import byte_size
from fedward.training.network import Network
from fedward.training.pretrained import hash_of, read_files
from fedward.wire.messages import Answered, OfferWeights

_COPIES = 6
"""The server holds at least the latest and the best model, a sum, an update, and a message each way."""


def first_model(session: Session, spec: ModelSpec) -> FirstModel:
    network, model = Network(session.study, spec), session.study.model
    if (needed := _COPIES * network.layout.nbytes) > (free := free_memory()):
        raise RunError(f"model: the server needs about {byte_size(needed)} for it, and has {byte_size(free)} free.")
    sha256 = _deliver(session, read_files(network.pretrained, model.is_backbone)) if network.pretrained else b""
    if head := _earlier_head(session.study, spec):
        network.load(head.tensors())
        return FirstModel(network, head.pack())
    # A site that trains alone finds its own head.
    if not model.from_probe or session.study.strategy.keep_local == "all":
        return FirstModel(network)
    if session.study.target.dense:
        probe = fitted_probe(session, spec)
        return FirstModel(network, probe=probe) if session.study.weighs_probe else FirstModel(probe)
    head = find_head(session, spec, sha256, len(network.tensors()["centre"]))
    network.load(head.tensors())
    return FirstModel(network, head.pack())


def _earlier_head(study: Study, spec: ModelSpec) -> Head | None:
    """Returns the head of the run that the study starts from, if it fits."""
    if not ((earlier := EarlierRun.at(study.model.pretrained)) and earlier.lends_head_to(study, spec)):
        return None
    head = Head.of(load_arrays(earlier.folder / MODEL_FILE)[0])
    # Predictors that the earlier run did not have start with no weight.
    new = len(columns_of(spec.predictors)) - len(columns_of(earlier.spec.predictors))
    return head._replace(weights=np.pad(head.weights, ((0, 0), (0, new))))


def _deliver(session: Session, files: tuple[bytes, ...]) -> bytes:
    """Sends the files to each site that lacks them, and returns their hash. A fold or a baseline has its run's."""
    offer = OfferWeights(session.run, hash_of(files))
    if session.subrun:
        return offer.sha256
    if (earlier := session.last(Pretrained)) and earlier.sha256 != offer.sha256.hex():
        raise RunError(f"model.pretrained: {session.study.model.pretrained} has changed since this run began.")
    sent = send_weights(session.sites, offer, files, lambda sites, task: ask_all(session, sites, lambda site: task))
    if not earlier or any(sent.values()):
        session.record(Pretrained(sha256=offer.sha256.hex(), sent=sent, earlier=started_from(session.study)))
    return offer.sha256


def send_weights(
    sites: Sequence[str],
    offer: OfferWeights,
    files: tuple[bytes, ...],
    ask: Callable[[Sequence[str], OfferWeights], Mapping[str, Answered]],
) -> dict[str, int]:
    """Returns the bytes that each site was sent."""
    sent = dict.fromkeys(sites, 0)
    # One site at a time is sent them, so that the server's memory does not grow with the number of sites.
    for site in (site for site, reply in ask(sites, offer).items() if not reply.ready):
        for reply in ask([site], offer._replace(files=files)).values():
            if not reply.ready:
                raise RunError(f"Site {site} could not keep the pretrained weights.")
            sent[site] = sum(map(len, files))
    return sent
