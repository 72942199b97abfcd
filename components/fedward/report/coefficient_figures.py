"""What a report says of a linear head: how it was fitted, and its odds ratios, hazard ratios or slopes."""

from fedward.evaluation.coefficients import coefficients_of, predictors_of
from fedward.evaluation.summary import RunSummary
from fedward.heads.labels import ClassHead
from fedward.heads.newton import exact_fit
from fedward.report.tables import NOTHING, Row, Table
from fedward.storage.ledger import Coefficient
from fedward.study.model_spec import ModelSpec, head_for
from fedward.text.wording import counted, probability


def coefficient_table(summary: RunSummary) -> Table | None:
    if not (found := coefficients_of(summary)):
        return None
    outcomes = list(dict.fromkeys(one.outcome for one in found))
    several, shrunk, measure = len(outcomes) > 1, all(one.p is None for one in found), found[0].measure.capitalize()
    headings = [*["Outcome"] * several, "Predictor", f"{measure} (95% {'interval' if shrunk else 'CI'})"]
    rows = [Row([*[one.outcome or ""] * several, _name(one), _estimate(one), *_p(one, shrunk)]) for one in found]
    of = f" for {outcomes[0]}" if outcomes[0] and not several else ""
    whose = " of the model of the predictors alone" * summary.study.uses_images
    notes = [
        "Each is from the training patients and adjusted for the others. A number's is for one of its units.",
        "A ridge shrank them. The intervals are Bayesian, with the ridge as prior, and test no hypothesis." * shrunk,
        _of_small_cells(summary),
    ]
    note = " ".join(filter(None, notes))
    title = f"{measure}s{of}{whose}"
    return Table("coefficients", title, headings + ["p"] * (not shrunk), rows, 1 + several, note, "coefficients")


def _name(one: Coefficient) -> str:
    return f"{one.predictor} (against {one.reference})" if one.reference else one.predictor


def _estimate(one: Coefficient) -> str:
    """A ratio near 1, as for a year of age, needs more decimals to show its interval."""
    low, high = one.interval
    digits = next((digits for digits in range(2, 9) if high - low >= 10 ** (1 - digits)), 9)
    value, low_text, high_text = (f"{x:.{digits}f}".replace("-", "−") for x in (one.value, low, high))
    return f"{value} ({low_text} to {high_text})"


def _p(one: Coefficient, shrunk: bool) -> list[str]:
    return [] if shrunk else [NOTHING if one.p is None else probability(one.p)]


def _of_small_cells(summary: RunSummary) -> str:
    if not any(own.protection and own.protection.smallest_cell > 1 for own in summary.sites.values()):
        return ""
    return (
        "A site leaves out a predictor or a category that would show a few of its patients, "
        "so these can differ from a fit to pooled data."
    )


def describe_head(summary: RunSummary) -> str:
    """Says what the probe's head, or the linear model, takes and how it was fitted."""
    study, probed = summary.study, summary.probed
    assert probed and summary.agreed
    predictors = predictors_of(summary)
    head = head_for(study, ModelSpec((), tuple(summary.agreed.outputs), predictors=predictors), probed.features)
    inputs = [f"{probed.features} features of the frozen {study.model.pretrained}"] * study.uses_images
    inputs += [counted(len(predictors), "clinical predictor")] * bool(predictors)
    opening = "The model is" if study.strategy.probe_only else "Training started from"
    exact = exact_fit(head, study.model.penalty)
    fitted = head.private_method if probed.ridge is None else exact.method(probed.ridge, probed.validated)
    if probed.ridge is None and isinstance(head, ClassHead):
        calibrated = " Its temperature and intercepts were then calibrated by noised sums over the training cases."
        fitted += calibrated if probed.calibrated else " Its probabilities are not calibrated."
    weighted = probed.validated and not probed.calibrated
    fitted += " Class weights then shifted the intercepts, so the probabilities are not calibrated." * weighted
    return f"{opening} a linear {'head' if study.uses_images else 'model'} on {' and '.join(inputs)}. {fitted}"
