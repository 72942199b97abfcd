"""Pages that are one file each, with no script and nothing to fetch."""

from typing import Any

import jinja2

from fedward import wording
from fedward.evaluation.record import saving
from fedward.report import figures
from fedward.study import Study


def render(page: str, study: Study, **values: Any) -> str:
    """A page of one target's runs. It and the target's fragment see `study`, `metrics`, `figures` and `canvas`."""
    # matplotlib takes half a second to load, and the service and the supervisor seldom need it.
    from fedward.report.drawing import open_canvas

    pages = environment()
    with open_canvas() as canvas:
        pages.globals |= {"study": study, "metrics": study.metrics, "figures": figures, "canvas": canvas}
        fragment = pages.get_template(f"targets/{study.target.name}.html.jinja").module
        return pages.get_template(f"{page}.html.jinja").render(values, fragment=fragment)


def environment(*others: jinja2.BaseLoader) -> jinja2.Environment:
    """Other pages may use the reports' figures and wording."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*others, jinja2.PackageLoader("fedward.report", "pages")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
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
