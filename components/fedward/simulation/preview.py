"""What a simulation would plan, and whether its patients suffice, without starting one."""

from collections.abc import Mapping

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
from fedward.privacy.shared_noise import margin_of
from fedward.privacy.sufficiency import Verdict
from fedward.simulation.preparation import simulated_spec, simulated_verdict, taking_part
from fedward.site.fingerprint import fingerprint_query
from fedward.site.gate.queries import bounded_sums
from fedward.site.local_dataset import refuse_problems
from fedward.site.registry import Registry, checks_folder, home_of
from fedward.study import Study
from fedward.study.loading import parse_study
from fedward.study.recipe import Plan, make_plan
from fedward.training.device import this_machine


class Preview:
    def __init__(self, study: Study, source: Source) -> None:
        report = check_dataset(source, study, cache=checks_folder(home_of(), study.dataset))
        refuse_problems(report.problems)
        self._study, self._dataset = study, report.dataset
        cases = assign_parts(report.dataset.whole.cases, study.holdout, study.seed)
        self._drawn = partition(cases, study.simulation, study.seed)
        sites = taking_part(study, self._drawn)
        self.training = {site: own for site, own in sites.items() if study.evaluation.trains_at(site)}
        self.spec = simulated_spec(study, report.dataset, self.training)

    def verdict(self, counts: Mapping[str, int] | None = None) -> Verdict | None:
        return simulated_verdict(self._study, self._dataset, self.training, self.spec, counts)

    def plan(self) -> Plan:
        """Under differential privacy a run will draw other noise."""
        study, dataset, private = self._study, self._dataset, self._study.privacy.differential
        schema = fingerprint_schema(dataset.dimensions, len(self.spec.mask_values), study.awaits_scale)
        noise = plan_statistics(study, noised=False).get(FINGERPRINT) if private else None
        if noise and study.privacy.noise == "shared":
            noise /= margin_of(study, len(self.training)).honest ** 0.5
        told = [Statistics(schema := noised_schema(schema) if private else schema)]
        for cases in self.training.values():
            query = fingerprint_query(study, self.spec, dataset, [case for case in cases if case.part == "train"])
            if noise:
                sums, bound = bounded_sums(query, study.privacy.unit)
                told.append(noised_statistics(schema, with_noise(sums.ravel(), noise * bound), noise * bound))
            elif not private and distinct(query.rows.patients) >= query.summand.least_patients:
                told += [Statistics(schema, one.values) for one in [query.summand.exact(query.rows, 1)] if one]
        machines = [this_machine(Registry().cache_megabytes, len(self._drawn))] * len(self.training)
        plan = make_plan(study, self.spec, summarise(total(told), dataset.dimensions), machines)
        parse_study(plan.study.model_dump(mode="json"), "The plan")
        return plan
