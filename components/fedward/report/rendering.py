"""Pages that are one file each, with no script and nothing to fetch."""

from typing import Any

import jinja2

from fedward import wording
from fedward.evaluation.record import saving


def render(page: str, **values: Any) -> str:
    return environment().get_template(f"{page}.html.jinja").render(values)


def environment(*others: jinja2.BaseLoader) -> jinja2.Environment:
    """Other pages may use the reports' figures and wording."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*others, jinja2.PackageLoader("fedward.report", "pages")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals["names"] = wording.METRIC_NAMES
    made.filters |= {
        "figure": wording.figure,
        "interval": wording.with_interval,
        "probability": wording.probability,
        "bytes": wording.byte_size,
        "duration": wording.duration,
        "withheld": wording.withheld,
        "epsilon": wording.epsilon,
        "saving": saving,
    }
    return made
