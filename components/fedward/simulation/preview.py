"""The plan that `recipe: auto` would make in a simulation, without starting one."""

import math

import numpy as np

from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.metrics.fingerprint import exact_fingerprint, fingerprint_layouts, fingerprint_sums, summarise
from fedward.metrics.statistics import Statistics, total
from fedward.privacy.plan import FINGERPRINT, plan_statistics
from fedward.privacy.statistics import noised_statistics
from fedward.site.fingerprint import measure_cases
from fedward.site.local_dataset import offer_of, refuse_problems
from fedward.site.registry import Registry
from fedward.study import Study, parse_study
from fedward.study.recipe import Plan, make_plan
from fedward.study.signature import Signature, agree
from fedward.training.device import this_machine


def preview_plan(study: Study, source: Source) -> tuple[Plan, Signature, int]:
    """With the number of sites that train. Under differential privacy a run will draw other noise than this."""
    dataset = find_cases(source, study)
    refuse_problems(dataset.problems)
    sites = partition(assign_parts(dataset.cases, study.holdout, study.seed), study.simulation, study.seed)
    training = {site: cases for site, cases in sites.items() if study.evaluation.trains_at(site)}
    signature = agree(study, {site: offer_of(dataset, cases) for site, cases in training.items()})
    layouts = fingerprint_layouts(dataset.dimensions, len(signature.mask_values))
    noise = plan_statistics(study, noised=False).get(FINGERPRINT) if study.privacy.differential else None
    told = [Statistics(layouts[study.privacy.differential])]
    for cases in ([case for case in own if case.part == "train"] for own in training.values()):
        measures, patients = measure_cases(study, signature, dataset, cases), np.array([case.patient for case in cases])
        if not study.privacy.differential:
            told.append(exact_fingerprint(layouts[0], measures, patients, smallest_cell=1))
        elif noise and cases:
            sums, each = fingerprint_sums(layouts[0], measures, patients), noise * math.sqrt(len(layouts[1]))
            told.append(Statistics(sums.schema, noised_statistics(sums, each), each))
    machines = [this_machine(Registry().cache_megabytes, len(sites))] * len(training)
    plan = make_plan(study, signature, summarise(total(told), dataset.dimensions), machines)
    parse_study(plan.study.model_dump(mode="json"), "The plan")
    return plan, signature, len(training)
