"""What all sites in a secure sum sign, so that the server cannot give one of them another task than the rest."""

import hashlib

from fedward.compression.downlink import ModelTransfer
from fedward.compression.wire import pack
from fedward.study.model_spec import ModelSpec
from fedward.wire.messages import PooledQuery, Refine, Train, task_name
from fedward.wire.update import Weights


def setup_hash(spec: ModelSpec, first_model: Weights) -> str:
    """Of all that `Setup` gives a site: the classes and sequences, and every tensor, frozen and local ones too."""
    return hashlib.sha256(pack((spec, first_model.sha256()))).hexdigest()


def terms_of(study_hash: str, setup: str, task: Train, model: Weights) -> bytes:
    """Given another task than the rest, a site could be made to send zeros.

    A new field of `Train` is signed unless it is blanked here. Those that are differ by site: the transfer is signed
    as the `model` that it leads to, and each site checks `weight` and decides `accepted` itself.
    """
    common = task._replace(model=ModelTransfer(task.model.version, model.sha256(), None), accepted=0, weight=0.0)
    return hashlib.sha256(pack((study_hash, setup, common))).digest()


def terms_of_second(first: bytes, task: Refine) -> bytes:
    return hashlib.sha256(pack((first, task))).digest()


def terms_of_query(study_hash: str, task: PooledQuery) -> bytes:
    return hashlib.sha256(pack((study_hash, task_name(type(task)), task))).digest()


def in_subrun(name: str, terms: bytes) -> bytes:
    """Folds have one study and one id. Two sums in which a single site changed its fold would show that site's."""
    return hashlib.sha256(pack((name, terms))).digest() if name else terms
