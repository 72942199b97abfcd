"""What really ran, in sentences for the terminal and the pages. `draft.py` has a paper's methods."""

from collections.abc import Iterator

from fedward.evaluation.summary import RunSummary
from fedward.storage.ledger import Started
from fedward.study.attributes import outcome_columns, takes_outcome
from fedward.study.statement import Statement, privacy_statement
from fedward.text.wording import counted, duration, figure

_SPLITS = {
    "iid": "dealt evenly to {sites} sites (IID)",
    "dirichlet": "shared out to {sites} sites by a Dirichlet draw for each class (α = {alpha:g})",
    "natural": "divided by its own site column",
    "pooled": "given whole to one site",
}


def outline(summary: RunSummary) -> str:
    study, sites = summary.study, sum(own.role == "trains" for own in summary.sites.values())
    task = f"{study.target.title} of “{study.dataset}”"
    if not summary.trains:
        models = ("", " by an existing model", " by two existing models")[len(study.evaluation.runs)]
        return f"{task}{models}; nothing was trained."
    rounds = "" if study.strategy.probe_only else f": {summary.rounds} of {counted(study.training.rounds, 'round')}"
    took = f"{rounds} at {counted(sites, 'site')} in {duration(summary.seconds)}" * bool(sites)
    if not study.uses_images:
        return f"{task} from its clinical predictors{took}."
    return f"{task} with {study.model.label} and {study.strategy.label}{took}."


def simulation_note(summary: RunSummary) -> str | None:
    if not (row := next(iter(summary.simulated.values()), None)):
        return None
    real = sorted(site for site, own in summary.sites.items() if own.role and site not in summary.simulated)
    how = _SPLITS[row.split].format(sites=row.sites, alpha=row.alpha)
    drawn = f", with seed {row.seed}" * (row.split in ("iid", "dirichlet"))
    whose = f"The sites other than {', '.join(real)}" if real else "The sites"
    return f"{whose} were simulated on one machine: one dataset was {how}{drawn}."


def statement_of(summary: RunSummary) -> Statement | Started:
    """A ledger that does not say how its sites protected the run has only the words that the run began with."""
    protection = [own.protection for own in summary.sites.values() if own.protection]
    return privacy_statement(summary.study, protection, summary.started_from) if protection else summary.started


def describe_outcome(summary: RunSummary) -> Iterator[str]:
    """Says which columns were predicted, and how many cases were left out for lack of them."""
    study, sites = summary.study, [own for own in summary.sites.values() if own.role]
    if not (takes_outcome(study.target) and sites):
        return
    given = [own for own in sites if own.without_outcome is not None]
    count, withheld = sum(own.without_outcome or 0 for own in given), len(sites) - len(given)
    noised = any(own.noised for own in given)
    unit = "patient" if noised and study.privacy.unit != "sample" else "case"
    told = f"{'about ' * noised}{counted(count, unit)} lacked it and {'was' if count == 1 else 'were'} left out"
    if withheld and count:
        told += f", not counting {counted(withheld, 'site')} that withheld the number"
    elif withheld:
        told = f"cases without it were left out, and {counted(withheld, 'site')} withheld their number"
    elif not (count or noised):
        told = "every case had it"
    columns = " with ".join(f"“{name}”" for name in outcome_columns(study.target).values()) or "the data's own label"
    yield f"The outcome was {columns}; {told}."


def why_kept(summary: RunSummary, keys: bool = True) -> Iterator[str]:
    """Says why training ended early, and why the run kept the model that it did. It follows `ModelSelection`.

    Without `keys` it names none of the study's, for a reader who has never seen one.
    """
    if not summary.ended or summary.selected_round is None:
        return
    study, curve = summary.study, summary.curve("validation")
    after = f"after round {summary.rounds} of {study.training.rounds}"
    if study.strategy.probe_only:
        model = "a linear head on frozen features" if study.uses_images else "a regression on the predictors"
        model = "a small network on fixed features of each voxel" if study.target.dense else model
        yield f"The model is {model}, found from the sites' sums with no rounds of training."
        return
    if summary.ended.stopped_early:
        rounds = "a round" if study.training.patience == 1 else f"{study.training.patience} rounds in a row"
        key = " (training.patience)" * keys
        yield f"Training stopped early, {after}: {rounds} did not improve the validation score{key}."
    elif summary.rounds < study.training.rounds:
        yield f"Training ended {after}: no site or browser had another update to send."
    kept = f"The model of round {summary.selected_round} was kept"
    if study.model.from_probe and not summary.selected_round:
        kept = "The probe's head, from before fine-tuning, was kept"
        kept = "The probe was kept in place of the network" if summary.kept_probe else kept
    if study.training.select == "last":
        yield f"{kept}: it is the last, as {'training.select asks' if keys else 'was decided in advance'}."
    elif study.strategy.schedule == "buffer" and summary.kept_probe:
        yield f"{kept}: the last round's validation score was lower. With a buffer, no earlier round can be kept."
    elif study.strategy.schedule == "buffer":
        yield f"{kept}: it is the last, since with a buffer the sites validate no earlier model together."
    elif not any(curve.means):
        yield f"{kept}: it is the last, since no site released a validation score."
    elif summary.noised:
        yield f"{kept}: validation scores carry noise, so a later model wins unless it is clearly worse."
    elif merit := study.target.merit_name:
        yield f"{kept}: no round had a better validation score ({merit}). Of equals, the latest wins."
    else:
        # The service keeps only means over several rounds of a long run.
        metric, score = study.metrics[summary.metric], curve.means.get(summary.selected_round)
        better = "lower" if metric.lower_is_better else "higher"
        value = f", {metric.text(score)}" * (curve.width == 1 and score is not None)
        yield f"{kept}: no round had a {better} validation score ({metric.name}{value}). Of equals, the latest wins."


def describe_contributions(summary: RunSummary) -> Iterator[str]:
    """Explains the sites' contributions, and says how evenly the run served them."""
    study, probed = summary.study, summary.probed
    if study.privacy.secure_aggregation:
        yield "Secure aggregation hides what each site sent, so there are no contribution scores."
        weight = "its weight, " * (not study.strategy.probe_only)
        yield f"What remains for each site is {weight}its own scores and its gain over any baseline."
    elif study.model.is_voxel_probe:
        yield "There are no contribution scores: each set of sites would need a fit of its own."
    elif not any(own.contribution is not None for own in summary.sites.values()):
        needed = "exact sums and validation scores" if study.strategy.probe_only else "updates"
        yield f"There are no contribution scores: they need the {needed} of two sites or more."
    elif study.strategy.probe_only:
        name = study.metrics[summary.metric].name
        yield f"A site's Shapley value is its share of the gain over chance, in {name} on all validation cases."
        if probed:
            how = "sampled, and given with their standard errors" if probed.shapley_errors else "exact"
            yield f"The values add up to {study.target.main.text(probed.gain)}. They are {how}."
    else:
        yield (
            "Contribution is a site's mean agreement: the cosine between its update and the other sites', from −1 to 1."
            " Rounds count by how far they moved the model. Compare sites with each other, not with 1."
        )
        yield from ["Here noise makes up most of each update, so all lie near 0."] * study.privacy.differential
    if (fairness := summary.fairness) and fairness.spread is not None:
        metric = summary.study.metrics[fairness.metric]
        spread = metric.text(fairness.spread)
        worst = f"; the worst is at {fairness.worst_site}" * bool(fairness.worst_site and fairness.spread)
        yield f"The sites' scores ({metric.name}) have a standard deviation of {spread}{worst}."
    if (found := summary.correlation) and found.interval:
        value, low, high = (figure(one, 2) for one in (found.value, *found.interval))
        yield (
            f"Allowing for the sites' weights, contribution and gain have a partial correlation of {value} "
            f"(95% CI {low} to {high})."
        )
    elif found:
        yield f"No correlation of contribution and gain is given: {found.reason}."
