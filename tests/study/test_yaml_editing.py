"""A change to one key of a file that people edit loses nothing else that they wrote."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fedward.errors import InputError
from fedward.site.registry import Entry, Registry, register, unregister
from fedward.study.yaml_editing import edit_file, edited
from fedward.study.yaml_text import parse_yaml

WRITTEN = """\
# Agreed with the board, Zürich.
---
cell:   007   # as agreed
names:
- no  # a class
- “yes”

# About the next key.
hours: |
  Mon-Fri
empty:
flow: {a: 1,
  b: 2}
# The end.
"""
REGISTRY = """\
store: ~/cache  # the big disk
datasets:
    # From radiology.
    scans:
        path: ../scans   # relative on purpose
        rename: {"4": 3}  # see the ticket

    # Retired soon.
    old: {path: /srv/old}
cache_megabytes: 64
"""


@pytest.mark.parametrize(
    ("keys", "value", "old", "new"),
    [
        (("cell",), 8, "cell:   007   # as agreed\n", "# was: cell:   007   # as agreed\ncell: 8\n"),
        (("hours",), None, "hours: |\n  Mon-Fri\n", ""),
        (("empty", "a"), True, "empty:\n", "empty:\n  a: true\n"),
        (("flow", "b"), None, "flow: {a: 1,\n  b: 2}\n", "flow:\n  a: '1'\n"),
        (("new",), ["a: #b"], "# The end.", "new:\n- 'a: #b'\n# The end."),
        (
            ("names",),
            [],
            "names:\n- no  # a class\n- “yes”\n",
            "# was: names:\n# was: - no  # a class\n# was: - “yes”\nnames: []\n",
        ),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_only_the_lines_of_the_key_change(keys, value, old, new, encoding, newline):
    content = WRITTEN.replace("\n", newline).encode(encoding)
    assert edited(content, {keys: value}, "file").decode() == WRITTEN.replace(old, new).replace("\n", newline)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# note",
        "{a: 1}  # note",
        "--- {a: 1}  # note",
        "a: 1  # note\n...",
        "---\n# note\n---",
        "? a\n: 1 # note",
        "  a: 1  # note",
    ],
)
@given(
    st.dictionaries(st.sampled_from("ab"), st.none() | st.text(max_size=8) | st.lists(st.text(max_size=3), max_size=2))
)
def test_any_file_reads_as_it_was_changed_and_keeps_its_comment(text, changes):
    result = edited(text.encode(), {(key,): value for key, value in changes.items()}, "file")
    wanted = {key: one for key, one in ((parse_yaml(text.encode(), "") or {}) | changes).items() if one is not None}
    assert (parse_yaml(result, "") or {}) == parse_yaml(yaml.safe_dump(wanted).encode(), "")
    assert "# note" in result.decode() or not text


def test_a_link_and_a_mode_stay_and_a_read_only_file_is_left_alone(tmp_path):
    (target := tmp_path / "shared.yaml").write_text("a: 1\n")
    (link := tmp_path / "policy.yaml").symlink_to(target)
    target.chmod(0o640)
    edit_file(link, {("a",): 2})
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "a: 2\n", 0o640)
    target.chmod(0o440)
    with pytest.raises(InputError, match="read-only"):
        edit_file(link, {("a",): 3})


def test_a_registry_keeps_its_comments_and_relative_paths(tmp_path):
    (file := tmp_path / "datasets.yaml").write_text(REGISTRY)
    scans = Registry.read(tmp_path).datasets["scans"]
    register(tmp_path, "scans", scans.model_copy(update={"one_case_per_patient": True}), replace=True)
    register(tmp_path, "007", Entry(path="/srv/new"))
    unregister(tmp_path, "old")
    expected = REGISTRY.replace("ticket\n", "ticket\n        one_case_per_patient: true\n")
    assert file.read_text() == expected.replace("    old: {path: /srv/old}\n", "    '007':\n      path: /srv/new\n")
    for name in ("scans", "007"):
        unregister(tmp_path, name)
    assert Registry.read(tmp_path).datasets == {} and "# see the ticket" in file.read_text()
