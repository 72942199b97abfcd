"""Plain text for the terminal. Names come from users and from other sites, so nothing in them is obeyed."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fedward.text.wording import counted, printable

if TYPE_CHECKING:
    from pydantic import BaseModel

    from fedward.study import Study


def say(text: str, *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    print(printable(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


def say_json(model: "BaseModel") -> None:
    """In ASCII, which every locale can print."""
    print(json.dumps(model.model_dump(mode="json"), indent=2))


def say_rows(rows: Mapping[str, str]) -> None:
    say_table([], rows.items())


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    """No cell is cut or folded, so that ids can be copied."""
    if not (lines := [["–" if cell is None else str(cell) for cell in row] for row in rows]):
        return say(if_empty) if if_empty else None
    lines = [list(headings), *lines] if headings else lines
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())
    return None


def say_privacy(study: "Study", *, outside: bool = False, err: bool = False) -> None:
    """The guarantee, as it is stated before a study is launched or approved."""
    from fedward.study.cautions import cautions
    from fedward.study.statement import privacy_statement

    statement = privacy_statement(study)
    absent = [] if study.privacy.differential or study.evaluation.runs else ["There is no differential privacy."]
    say("\n  ".join([f"Privacy: {statement.guarantees[0]}", *statement.guarantees[1:], *absent]), err=err)
    for caution in cautions(study):
        say(f"Warning: {caution}", err=True)
    if outside:
        say(
            "\n  ".join(["Released with no formal guarantee, unless a site withholds it:", *statement.outside]), err=err
        )


def print_json(**fields: Any) -> None:
    print(json.dumps({"format": 1, **fields}, indent=2, default=lambda time: time.isoformat()))


def plan_in_words(study: "Study", minutes: float, megabytes: int) -> str:
    size, training = "×".join(map(str, study.shape)), study.training
    steps = f" of {counted(training.local_steps, 'step')}" if training.local_steps else ""
    how = "a probe on its features" if study.strategy.probe_only else counted(training.rounds, "round") + steps
    if study.model.is_voxel_probe:
        how = counted(len(study.model.channels or ()), "stage") + steps
    return (
        f"{study.model.name} on {size}, {how}. "
        f"Estimated: {minutes:g} minutes of training, and at most {megabytes / 1000:.1f} GB at a site."
        + " The probe is fitted too, which takes time beyond that."
        * study.weighs_probe
    )
