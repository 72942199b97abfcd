"""One dataset as several simulated sites. Parts are assigned first, so every split is tested on the same cases."""

import re
from collections.abc import Sequence

import numpy as np

from fedward.data.cases import PARTS, Case
from fedward.data.splits import grouped, patients_by_class
from fedward.errors import InputError
from fedward.study.splits import MAX_SIMULATED_SITES, Split

_DRAWS = 200


def partition(cases: Sequence[Case], split: Split, seed: int) -> dict[str, list[Case]]:
    if split.split == "natural":
        sites = _natural(cases)
    elif split.split == "pooled":
        sites = {"pooled": list(cases)}
    else:
        sites = _drawn(cases, split, np.random.default_rng([seed, split.sites]))
    return {site: sorted(own, key=lambda case: case.id) for site, own in sites.items()}


def _natural(cases: Sequence[Case]) -> dict[str, list[Case]]:
    if unplaced := sum(not case.site for case in cases):
        raise InputError(
            f"simulation.split: 'natural' needs each case's site, and {unplaced} of {len(cases)} have none. "
            "Add a `site` column, or use iid or dirichlet."
        )
    sites: dict[str, list[Case]] = {}
    for label, own in sorted(grouped(cases, lambda case: case.site or "").items()):
        # FLARE builds folders, addresses and command lines from a site's name.
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", label).strip("-")[:50]
        name = stem if stem[:1].isalpha() and stem.lower() not in ("server", "local", "startup") else f"site-{stem}"
        if name.casefold() in map(str.casefold, sites):
            name = f"{name}-{len(sites) + 1}"
        sites[name] = own
    if len(sites) > MAX_SIMULATED_SITES:
        raise InputError(f"The data names {len(sites)} sites, and the simulator's limit is {MAX_SIMULATED_SITES}.")
    return sites


def _drawn(cases: Sequence[Case], split: Split, random: np.random.Generator) -> dict[str, list[Case]]:
    strata = [
        sorted(stratum, key=lambda patient: PARTS.index(patient[0].part or "train"))
        for stratum in patients_by_class(cases, random)
    ]
    training = len({case.patient for case in cases if case.part == "train"})
    if training < split.sites:
        raise InputError(f"simulation.sites: got {split.sites}, but the data has {training} patients to train on.")
    for _ in range(_DRAWS):
        sites = _dealt(strata, split.sites) if split.split == "iid" else _skewed(strata, split, random)
        if all(any(case.part == "train" for case in own) for own in sites):
            return {f"site-{number}": own for number, own in enumerate(sites, start=1)}
    raise InputError(f"simulation.alpha: at {split.alpha} a site is left with no case. Raise it, or use fewer sites.")


def _dealt(strata: list[list[list[Case]]], count: int) -> list[list[Case]]:
    patients = sorted((p for stratum in strata for p in stratum), key=lambda p: PARTS.index(p[0].part or "train"))
    return [[case for patient in patients[site::count] for case in patient] for site in range(count)]


def _skewed(strata: list[list[list[Case]]], split: Split, random: np.random.Generator) -> list[list[Case]]:
    """Each class is shared out by its own Dirichlet draw, alike in every part. Without classes, sizes differ."""
    sites: list[list[Case]] = [[] for _ in range(split.sites)]
    for stratum in strata:
        edges = np.cumsum(random.dirichlet([split.alpha] * split.sites))[:-1]
        for part in PARTS:
            patients = [patient for patient in stratum if patient[0].part == part]
            places = np.searchsorted(edges, (np.arange(len(patients)) + 0.5) / max(len(patients), 1))
            for place, patient in zip(places, patients, strict=True):
                sites[place] += patient
    return sites
