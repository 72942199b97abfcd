"""The manual names every key, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from fedward.site.policy import Policy
from fedward.study import Study
from fedward.study.browsers import Browsers
from fedward.study.compression import Link
from fedward.study.strategy import Strategy

ROOT = Path(__file__).parents[1]


def unmentioned(keys, page):
    text = (ROOT / "docs" / page).read_text()
    return [key for key in keys if not re.search(rf"`{re.escape(key)}[`:]", text)]


def test_every_key_is_documented():
    keys = []
    for name, field in Study.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        if name not in ("strategy", "compression"):
            keys += [f"{name}.{key}" for key in inner] if inner else [name]
    assert unmentioned(keys, "study.md") == []
    assert unmentioned(Strategy.model_fields, "strategies.md") == []
    assert unmentioned(Link.model_fields, "compression.md") == []
    assert unmentioned(Policy.model_fields, "privacy.md") == []
    assert unmentioned(Browsers.model_fields, "browser.md") == []


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("jobs/**/README.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
