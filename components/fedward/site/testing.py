"""What a site adds to its final scores: its subgroups, and how the model compares with the baselines."""

from collections.abc import Sequence

from fedward.data.cases import Case
from fedward.ledger import Population
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.results import CaseResults
from fedward.site.state import run_folder, subrun_id
from fedward.study.signature import Signature


def subgroups_of(
    gate: Gate, cases: Sequence[Case], signature: Signature, model: str, tested: CaseResults | None
) -> drafts.Subgroups | None:
    if not gate.study.evaluation.subgroups:
        return None
    folds = [own for one in gate.subruns if not one.is_baseline and (own := _results_in(gate, one.name))]
    scored: dict[Population, CaseResults | None] = {"test": tested, "folds": CaseResults.joined(folds)}
    known = {case.id for case in cases}
    usable = {name: own for name, own in scored.items() if own and known.issuperset(own.ids.tolist())}
    return drafts.Subgroups(signature, model, cases, gate.dataset.groups(gate.terms.policy), usable)


def baselines_of(gate: Gate, tested: CaseResults | None) -> dict[str, CaseResults]:
    """Those that were tested on the very same cases."""
    found = {name: _results_in(gate, name) for name in gate.study.evaluation.baselines}
    return {name: own for name, own in found.items() if own and tested and own.ids.tolist() == tested.ids.tolist()}


def _results_in(gate: Gate, subrun: str) -> CaseResults | None:
    return CaseResults.load(run_folder(gate.home, subrun_id(gate.run, subrun)))
