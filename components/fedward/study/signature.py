"""A model's inputs and outputs, which the study may leave for the sites' data to settle."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from fedward.errors import InputError
from fedward.study.model import MAX_CLASSES, Study


class Signature(NamedTuple):
    """What one site can offer or, once agreed, what all use."""

    channels: tuple[str, ...]
    outputs: tuple[str, ...]
    """Classes or regions."""
    mask_values: tuple[tuple[int, ...], ...] = ()
    """For each region."""
    per_patient: bool = False


def read_signature(stored: object) -> Signature:
    """From the notes of a stored file."""
    return TypeAdapter(Signature).validate_python(stored)


def agree(study: Study, offers: Mapping[str, Signature]) -> Signature:
    signature = _classes(study, offers) if study.task == "classification" else _regions(study, offers)
    if isinstance(weights := study.training.class_weights, dict):
        for name in weights.keys() - set(signature.outputs):
            raise InputError(f"training.class_weights: {name!r} is not one of {', '.join(signature.outputs)}")
    return signature


def _classes(study: Study, offers: Mapping[str, Signature]) -> Signature:
    lists = {offer.outputs for offer in offers.values()}
    # Where the sites' lists differ, any fixed order will do: it is stored with the model.
    found = next(iter(lists)) if len(lists) == 1 else tuple(sorted({name for names in lists for name in names}))
    classes = tuple(study.classes or found)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"The data has {len(classes)} classes, and classification takes 2 to {MAX_CLASSES}.")
    if len({name.casefold() for name in classes}) < len(classes):
        raise InputError("The sites spell a class in different ways. List `classes` in the study.")
    mixed = sorted(site for site, offer in offers.items() if not offer.per_patient)
    if study.strategy.per_patient and mixed:
        raise InputError(f"strategy.per_patient: at {', '.join(mixed)} a patient has images of several classes.")
    per_patient = (
        study.strategy.sbelm and not mixed if study.strategy.per_patient is None else study.strategy.per_patient
    )
    return Signature(("R", "G", "B") if study.image.colour == "rgb" else ("grey",), classes, (), per_patient)


def _regions(study: Study, offers: Mapping[str, Signature]) -> Signature:
    distinct = {offer._replace(per_patient=False) for offer in offers.values()}
    if len(distinct) > 1:
        raise InputError("The sites differ in sequences or labels. State `image.channels` and `regions` in the study.")
    signature = distinct.pop()
    if not signature.outputs:
        raise InputError("The data does not say what its mask values mean. Add, say, `regions: {tumour: [1]}`.")
    return signature
