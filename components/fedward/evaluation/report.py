"""report.html: one file, with no script and nothing to fetch."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files

import jinja2
import yaml

from fedward.evaluation import charts
from fedward.evaluation.charts import COLOURS, Chart, Series, line_chart
from fedward.evaluation.record import RunRecord, saving
from fedward.evaluation.wording import METRIC_NAMES, byte_size, duration, figure, withheld
from fedward.ledger import Agreed, Contribution, Fairness, Joined, Readiness, Started, Transfer, Trouble


def render_report(record: RunRecord) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "figure": figure,
        "bytes": byte_size,
        "duration": duration,
        "saving": saving,
        "withheld": withheld,
    }
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))
    sites = [joined.site for joined in record.entries(Joined)]
    colours = dict(zip(sites, itertools.cycle(COLOURS)))
    transfers = record.entries(Transfer)
    return template.render(
        study=record.study,
        study_text=yaml.safe_dump(
            record.study.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True
        ),
        summary=record.summary(),
        started=record.last(Started),
        began=record.rows[0].time,
        agreed=record.last(Agreed),
        readiness=record.last(Readiness),
        test=record.test(),
        shared_test=record.test("shared_test"),
        fairness=record.last(Fairness),
        troubles=record.entries(Trouble),
        site_bytes={site: record.bytes_moved(row for row in transfers if row.site == site) for site in sites},
        learning=_learning(record, colours),
        loss=_by_site(record, colours, "Training loss", lambda row: row.loss),
        weights=_by_site(record, colours, "Weight of an update", lambda row: row.weight),
        agreement=_by_site(record, colours, "Agreement with the other sites", lambda row: row.agreement),
        traffic=_traffic(transfers),
        names=METRIC_NAMES,
        frame=charts,
    )


def _learning(record: RunRecord, colours: dict[str, str]) -> Chart | None:
    metric, points = record.metric, defaultdict(list)
    for scored in record.scored("validation"):
        for name, score in ((None, scored.pooled), *scored.sites.items()):
            if (value := score.metrics[metric]) is not None:
                points[name].append((scored.round, value))
    series = [Series(site, points[site], colour) for site, colour in colours.items()]
    return line_chart(
        f"{METRIC_NAMES[metric]} on validation cases",
        [*series, Series("all sites", points[None], bold=True)],
        "{:g}".format,
    )


def _by_site(
    record: RunRecord, colours: dict[str, str], title: str, read: Callable[[Contribution], float | None]
) -> Chart | None:
    values: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in record.entries(Contribution):
        if (value := read(row)) is not None:
            values[row.site][row.round].append(value)
    series = [
        Series(site, [(number, statistics.fmean(own)) for number, own in values[site].items()], colour)
        for site, colour in colours.items()
    ]
    return line_chart(title, series, "{:g}".format)


def _traffic(transfers: list[Transfer]) -> Chart | None:
    moved, full, totals = {}, {}, [0, 0]
    for row in sorted(transfers, key=lambda row: row.round):
        totals = [totals[0] + row.up + row.down, totals[1] + row.up_uncompressed + row.down_uncompressed]
        if row.round and totals[1]:
            moved[row.round], full[row.round] = totals
    series = [
        Series("at full precision", list(full.items()), "#8a94a0"),
        Series("moved", list(moved.items()), COLOURS[0], True),
    ]
    return line_chart("Bytes so far, both ways", series, byte_size, logarithmic=True)
