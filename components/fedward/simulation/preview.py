"""The plan that `recipe: auto` would make in a simulation, without starting one."""

from fedward.data.checks.check import check_dataset
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.metrics.disclosure import distinct
from fedward.metrics.fingerprint import fingerprint_schema, summarise
from fedward.metrics.statistics import Statistics, noised_schema, total
from fedward.metrics.summands import noised_statistics
from fedward.privacy.noise import with_noise
from fedward.privacy.plan import FINGERPRINT, plan_statistics
from fedward.simulation.preparation import simulated_spec, taking_part
from fedward.site.fingerprint import fingerprint_query
from fedward.site.gate.queries import bounded_sums
from fedward.site.local_dataset import refuse_problems
from fedward.site.registry import Registry, checks_folder, home_of
from fedward.study import Study
from fedward.study.loading import parse_study
from fedward.study.model_spec import ModelSpec
from fedward.study.recipe import Plan, make_plan
from fedward.training.device import this_machine


def preview_plan(study: Study, source: Source) -> tuple[Plan, ModelSpec, int]:
    """Also returns the number of sites that train. Under differential privacy a run will draw other noise."""
    report = check_dataset(source, study, cache=checks_folder(home_of(), study.dataset))
    refuse_problems(report.problems)
    dataset, private = report.dataset, study.privacy.differential
    drawn = partition(assign_parts(dataset.whole.cases, study.holdout, study.seed), study.simulation, study.seed)
    sites = taking_part(study, drawn)
    training = {site: cases for site, cases in sites.items() if study.evaluation.trains_at(site)}
    spec = simulated_spec(study, dataset, training)
    schema = fingerprint_schema(dataset.dimensions, len(spec.mask_values), study.awaits_scale)
    noise = plan_statistics(study, noised=False).get(FINGERPRINT) if private else None
    told = [Statistics(schema := noised_schema(schema) if private else schema)]
    for cases in training.values():
        query = fingerprint_query(study, spec, dataset, [case for case in cases if case.part == "train"])
        if noise:
            sums, bound = bounded_sums(query, study.privacy.unit)
            told.append(noised_statistics(schema, with_noise(sums.ravel(), noise * bound), noise * bound))
        elif not private and distinct(query.rows.patients) >= query.summand.least_patients:
            told += [Statistics(schema, one.values) for one in [query.summand.exact(query.rows, 1)] if one]
    machines = [this_machine(Registry().cache_megabytes, len(drawn))] * len(training)
    plan = make_plan(study, spec, summarise(total(told), dataset.dimensions), machines)
    parse_study(plan.study.model_dump(mode="json"), "The plan")
    return plan, spec, len(training)
