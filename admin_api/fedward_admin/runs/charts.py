"""The charts of a run's page."""

from collections.abc import Mapping

from fedward.report.plots import BOLD, GUIDE, Line, Plot, bytes_axis, heights, linear, pen, rounds_axis
from fedward.study import Study
from fedward_admin.runs.totals import History, Measure

_MOST_SITES = 24
"""Beyond this no two lines could be told apart, and only all sites together are drawn."""


def charts_of(study: Study, metric: str, pooled: History, sites: Mapping[str, History]) -> list[Plot]:
    rounds, name = rounds_axis(study.training.rounds), study.metrics[metric].name
    drawn = list(sites.items()) if len(sites) <= _MOST_SITES else []

    def together(measure: Measure, label: str = "All sites") -> list[Line]:
        return [Line(label, pooled.curves[measure].points, BOLD)] if measure in pooled.curves else []

    def each(measure: Measure) -> list[Line]:
        return [
            Line(site, history.curves[measure].points, pen(place))
            for place, (site, history) in enumerate(drawn)
            if measure in history.curves
        ]

    def plot(title: str, label: str, lines: list[Line], note: str = "", guide: Line | None = None) -> list[Plot]:
        shown = [*([guide] if guide else []), *lines]
        return [Plot(title, rounds, linear(label, [0, *heights(shown)]), shown, note)] if lines else []

    plots = plot("Learning", f"{name}, validation", each("validation") + together("validation"))
    if moved := together("moved", "As sent"):
        lines = [Line("Uncompressed", pooled.curves["full"].points, GUIDE), *moved]
        plots.append(Plot("Bytes, both ways", rounds, bytes_axis("So far", heights(lines)), lines))
    plots += plot("Contribution", "Agreement", each("agreement"), "The cosine between a site's update and the others'.")
    plots += plot("Weight", "Of an update", each("weight"))
    plots += plot("Fairness", "Standard deviation", together("spread", ""), "Of the sites' validation scores.")
    if limit := study.privacy.epsilon:
        allowed = Line("The study's ε", [(0, limit), (study.training.rounds, limit)], GUIDE)
        plots += plot("Privacy spent", "ε", each("epsilon") or together("epsilon", "Greatest"), guide=allowed)
    if study.strategy.schedule == "buffer":
        plots += plot("Staleness", "Model versions behind", each("staleness") + together("staleness"))
    return plots + plot("Training loss", "Mean loss", each("loss") + together("loss"))
