"""Pages that are one file each, with no script and nothing to fetch."""

from typing import Any

import jinja2

from fedward.evaluation import wording
from fedward.evaluation.record import saving


def render(page: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedward.evaluation", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["names"] = wording.METRIC_NAMES
    environment.filters |= {
        "figure": wording.figure,
        "interval": wording.with_interval,
        "probability": wording.probability,
        "bytes": wording.byte_size,
        "duration": wording.duration,
        "withheld": wording.withheld,
        "epsilon": wording.epsilon,
        "saving": saving,
    }
    return environment.get_template(f"{page}.html.jinja").render(values)
