"""How counts and scores by subgroup leave: only for attributes that the policy lists, and never for a small group."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from fedward.evaluation.scoring import Scoring
from fedward.ledger import Population
from fedward.messages import Group, encode_statistics
from fedward.metrics.disclosure import distinct
from fedward.metrics.statistics import Statistics, noised_schema
from fedward.privacy.plan import COHORT, SUBGROUPS, TEST
from fedward.privacy.statistics import noised_counts, noised_statistics, patient_sums
from fedward.site.gate import drafts
from fedward.site.gate.exact import ExactRules
from fedward.site.gate.noised import NoisedRules
from fedward.site.local_dataset import units_of
from fedward.site.results import CaseResults
from fedward.study.attributes import LEAST_PATIENTS, MOST_GROUPS, Attribute
from fedward.update import Array

Members = dict[str, Array]
"""For each group, which cases are in it."""


def exact_groups(draft: drafts.Subgroups, rules: ExactRules) -> Iterator[Group]:
    """A site's totals are known, so what is withheld must itself be a large enough group."""
    policy, patients = rules.policy, np.array([case.patient for case in draft.cases])
    least, smallest = max(LEAST_PATIENTS, policy.smallest_cell), policy.smallest_cell

    def counted(population: Population, attribute: str, name: str, whose: Array) -> Group:
        # Exact, less the counts of the parts, these would give the number of a rare class's cases.
        cases, people = (count // smallest * smallest for count in (len(whose), distinct(whose)))
        return Group(population, attribute, name, cases, people)

    if not (policy.release_counts and _allowed(draft, rules)) or distinct(patients) < least:
        return
    yield counted("cohort", "", "", patients)
    for attribute, group_of in _allowed(draft, rules).items():
        ids = np.array([case.id for case in draft.cases])
        cohort = _large_enough(_members(ids, group_of), patients, least)
        yield from (counted("cohort", attribute.name, name, patients[own]) for name, own in cohort.items())
        for population, scored in draft.scored.items():
            rest = {name: distinct(patients[own & ~np.isin(ids, scored.ids)]) for name, own in cohort.items()}
            eligible = [name for name in cohort if not 0 < rest[name] < least]
            for name, (statistics, whose) in _scored_groups(scored, group_of, eligible, least, rules, draft):
                coded = encode_statistics(statistics, Scoring(rules.target, draft.signature.outputs).layouts(True))
                yield counted(population, attribute.name, name, whose)._replace(statistics=coded)


def _scored_groups(
    scored: CaseResults,
    group_of: Mapping[str, str],
    eligible: Sequence[str],
    least: int,
    rules: ExactRules,
    draft: drafts.Subgroups,
) -> Iterator[tuple[str, tuple[Statistics, Array]]]:
    """Under `smallest_cell`, a class that is rare in one group or in the rest is left out of all of them."""
    (ids, results), target = scored, rules.target
    while True:
        members = {name: own for name, own in _members(ids, group_of).items() if name in eligible}
        kept, presence = _large_enough(members, results.patients, least), target.presence(results)
        parts = [*kept.values(), _rest(kept, len(ids))]
        rare = np.array([_is_rare(column, parts, results.patients, rules) for column in presence.T], bool)
        if not (kept and rare.any()):
            break
        results, counting = target.without(results, rare)
        ids, results = ids[counting], results.only(counting)
        if not counting.any():
            return
    for name, own in kept.items():
        if statistics := rules.scores(TEST, "", results.only(own), draft.signature, final=True):
            yield name, (statistics, results.patients[own])


def _is_rare(kinds: Array, parts: Sequence[Array], patients: Array, rules: ExactRules) -> bool:
    sizes = (distinct(patients[part & (kinds == kind)]) for kind in np.unique(kinds) for part in parts)
    return len(np.unique(kinds)) > 1 and any(0 < size < rules.policy.smallest_cell for size in sizes)


def _large_enough(members: Members, patients: Array, least: int) -> Members:
    sizes = {name: distinct(patients[own]) for name, own in members.items()}
    names = sorted((name for name in members if sizes[name] >= least), key=sizes.__getitem__)[-MOST_GROUPS:]
    while names and 0 < distinct(patients[_rest({name: members[name] for name in names}, len(patients))]) < least:
        del names[0]
    return {name: own for name, own in members.items() if name in names}


def _rest(members: Members, cases: int) -> Array:
    return ~np.any([np.zeros(cases, bool), *members.values()], axis=0)


def _members(ids: Array, group_of: Mapping[str, str]) -> Members:
    groups = np.array([group_of[one] for one in ids.tolist()])
    return {name: groups == name for name in np.unique(groups).tolist()}


def _allowed(draft: drafts.Subgroups, rules: ExactRules | NoisedRules) -> dict[Attribute, Mapping[str, str]]:
    return {attribute: own for attribute, own in draft.groups.items() if rules.policy.allows(attribute)}


def noised_groups(draft: drafts.Subgroups, rules: NoisedRules) -> Iterator[Group]:
    """Every group that the study foresees, empty or not. A unit's cases count for one in each attribute."""
    allowed = {attribute: own for attribute, own in _allowed(draft, rules).items() if attribute.groups}
    cells = [(attribute, name) for attribute in allowed for name in attribute.groups]
    if not (cells and rules.may_count):
        return

    def within(attribute: Attribute, name: str) -> Callable[[str], bool]:
        return lambda case: attribute.within(allowed[attribute][case], attribute.groups) == name

    def draw_counts(noise: float) -> Array:
        units = units_of(rules.study.privacy, draft.cases)
        counts = [sum(np.mean([within(*cell)(case.id) for case in unit]) for unit in units) for cell in cells]
        return noised_counts(np.array([len(units), *counts]), noise * math.sqrt(1 + len(allowed)))

    if (counts := rules.budget.release(COHORT, repr(cells), draw_counts)) is not None:
        for (title, name), count in zip([("", ""), *((a.name, n) for a, n in cells)], counts.tolist(), strict=True):
            shown = count if count >= max(LEAST_PATIENTS, rules.policy.smallest_cell) else None
            by_sample = rules.study.privacy.unit == "sample"
            yield Group("cohort", title, name, shown if by_sample else None, None if by_sample else shown)

    target, scored = rules.study.target, draft.scored.get("test")
    schema, key = target.schema(len(draft.signature.outputs), True), f"{draft.model} {cells!r}"
    if not (rules.wants_scores(SUBGROUPS, key) and noised_schema(schema)):
        return
    noise = rules.noise_on(SUBGROUPS, schema, draft.signature) * math.sqrt(len(allowed))

    def draw_scores(_: float) -> Array:
        ids, results = scored or (np.array([]), None)
        chosen = (np.array([within(*cell)(one) for one in ids.tolist()], bool) for cell in cells)
        return np.array([noised_statistics(patient_sums(target, schema, results, True, own), noise) for own in chosen])

    tables, layouts = (
        rules.budget.release(SUBGROUPS, key, draw_scores),
        Scoring(target, draft.signature.outputs).layouts(True),
    )
    for (attribute, name), table in zip(cells, () if tables is None else tables, strict=False):
        yield Group(
            "test", attribute.name, name, None, None, encode_statistics(Statistics(layouts[-1], table, noise), layouts)
        )
