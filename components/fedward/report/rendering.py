"""Pages that are one file each, with no script and nothing to fetch."""

import importlib
import pkgutil
import re
from typing import Any

import jinja2
from markupsafe import Markup

from fedward import report
from fedward.evaluation.paired import paired_verdict
from fedward.evaluation.warnings import warnings_of
from fedward.report import draft, methods
from fedward.report.exploration import exploration_notes, exploration_tables
from fedward.report.headline import cards_of
from fedward.report.patients import patient_tables
from fedward.report.plots import Drawing
from fedward.study import Study
from fedward.text import wording

_MARKDOWN = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|[<&](?=\S)|(?:^|(?<=^ ))[#>+=-](?!\d)")


def render(page: str, study: Study, drawn: list[Drawing] | None = None, **values: Any) -> str:
    """Renders a page of one target's runs. The page and the target's fragment both see `study`, `metrics` and `values`.

    `drawn` is given the page's figures, in order.
    """
    # matplotlib takes half a second to load, and the service and the supervisor seldom need it.
    from fedward.report.drawing import open_canvas

    pages = environment()
    with open_canvas() as canvas:
        pages.globals |= values | {"study": study, "metrics": study.metrics, "canvas": canvas}
        fragment = pages.get_template(f"targets/{study.target.name}.html.jinja").module
        canvas.drawn = [] if drawn is None else drawn
        return pages.get_template(f"{page}.html.jinja").render(fragment=fragment)


def render_markdown(page: str, **values: Any) -> str:
    """Every value is text on one line, and no markup."""

    def as_text(value: object) -> object:
        plain = isinstance(value, str) and not isinstance(value, Markup)
        return _MARKDOWN.sub(r"\\\g<0>", re.sub(r"\s+", " ", str(value))) if plain else value

    pages = environment().overlay(autoescape=False, finalize=as_text, keep_trailing_newline=True)
    return pages.get_template(f"{page}.md.jinja").render(values)


def environment(*others: jinja2.BaseLoader) -> jinja2.Environment:
    """Other pages may use the reports' figures and wording."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*others, jinja2.PackageLoader("fedward.report", "pages")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # A target's fragment finds its figures under the name of their module.
    names = [module.name for module in pkgutil.iter_modules(report.__path__) if module.name.endswith("figures")]
    made.globals |= {name: importlib.import_module(f"{report.__name__}.{name}") for name in names}
    made.globals |= {"methods": methods, "draft": draft}
    made.filters |= {
        "figure": wording.figure,
        "interval": wording.Metric("A share").interval,
        "probability": wording.probability,
        "bytes": wording.byte_size,
        "duration": wording.duration,
        "withheld": wording.withheld,
        "epsilon": wording.epsilon,
        "counted": wording.counted,
        "in_a_sentence": _in_a_sentence,
        "setting": wording.setting,
        "warnings": warnings_of,
        "paired_verdict": paired_verdict,
        "cards": cards_of,
        "patient_tables": patient_tables,
        "exploration_tables": exploration_tables,
        "exploration_notes": exploration_notes,
    }
    return made


def _in_a_sentence(name: str) -> str:
    """An abbreviation or a person's name keeps its capitals."""
    return f"the {name[0].lower() + name[1:] if name[1:2].islower() and name != 'Dice' else name}"
