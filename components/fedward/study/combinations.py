"""Which parts of a study combine, found by asking its validation. Run as a module, it prints the manual's page."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

from fedward.errors import InputError
from fedward.study.compression import CodecName
from fedward.study.loading import parse_study
from fedward.study.privacy import UNITS
from fedward.study.strategy import PRESETS
from fedward.targets import TARGETS

TASKS = tuple(TARGETS)
CODECS: tuple[str, ...] = get_args(CodecName)
PRIVACY: dict[str, dict[str, Any]] = {
    "none": {},
    **{unit: {"unit": unit, "epsilon": 8} for unit in UNITS},
    "secure aggregation": {"secure_aggregation": True},
    **{f"{unit} + secure aggregation": {"unit": unit, "epsilon": 8, "secure_aggregation": True} for unit in UNITS},
}
_PREFACE = """# What combines

`make jobs` writes this page by validating every task × strategy × uplink codec × privacy, with other keys at their \
defaults. A number is a reason for refusal, listed at the end. A test runs a seeded sample of those that pass.
"""


def keys_of(strategy: str, codec: str, privacy: str) -> dict[str, Any]:
    return {"strategy": {"name": strategy}, "compression": {"uplink": {"codec": codec}}, "privacy": PRIVACY[privacy]}


def refusals(task: str, strategy: str, codec: str, privacy: str) -> list[str]:
    try:
        parse_study({"name": "any", "task": task, "dataset": "any"} | keys_of(strategy, codec, privacy))
    except InputError as error:
        return str(error).split("\n  ")[1:]
    return []


def page() -> Iterator[str]:
    reasons: dict[str, int] = {}

    def row(task: str, strategy: str, codec: str) -> Iterator[str]:
        for privacy in PRIVACY:
            alike = (why.replace(f"of {codec};", "of this codec;") for why in refusals(task, strategy, codec, privacy))
            found = [reasons.setdefault(why, len(reasons) + 1) for why in alike]
            yield ", ".join(map(str, sorted(found))) or "yes"

    tables = {f"Strategies in {task}": {str(name): (task, name, "none") for name in PRESETS} for task in TASKS}
    tables["Uplink codecs"] = {codec: (TASKS[0], "fedavg", codec) for codec in CODECS}
    yield _PREFACE
    for title, rows in tables.items():
        yield f"## {title}\n\n| Privacy: | {' | '.join(PRIVACY)} |\n|{' --- |' * (len(PRIVACY) + 1)}"
        yield "".join(f"| `{name}` | {' | '.join(row(*parts))} |\n" for name, parts in rows.items())
    further = [
        f"- {task}, `{strategy}`, `{codec}`, {privacy}: {found[0]}"
        for task, strategy, codec, privacy in product(TASKS, PRESETS, CODECS, PRIVACY)
        if (found := refusals(task, strategy, codec, privacy))
        and not (refusals(task, strategy, "none", privacy) or refusals(TASKS[0], "fedavg", codec, privacy))
    ]
    yield "A strategy and a codec that each pass with a kind of privacy also pass together" + (
        "\n".join([", except:\n", *further, ""]) if further else ".\n"
    )
    yield "## Reasons\n"
    yield from (f"{number}. {why}" for why, number in reasons.items())


if __name__ == "__main__":
    print(*page(), sep="\n")
