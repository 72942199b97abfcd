"""The manual names every key, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from fedward.study import Study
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


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
