"""Finds a run's worst or suspect cases as `fedward site cases` does. That needs torch, so it has its own process."""

import subprocess
import sys
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Literal

from fedward.errors import InputError
from fedward.storage.ledger import MODEL_FILE
from fedward_console.gallery import Drawn, Gallery
from fedward_console.tasks import Task

Kind = Literal["worst", "suspect"]
_MOST_CASES, _MOST_SECONDS, _REFUSED = 24, 4 * 3600, 3
_ONE_AT_A_TIME = Lock()


class Review(Drawn):
    gallery: Gallery
    first_rows: list[dict[str, str | float | None]]
    table: bytes
    """All rows, as CSV."""
    count: int
    contradicted: int = 0


def review(folder: Path, kind: Kind, task: Task) -> Review:
    with _ONE_AT_A_TIME:
        task.advance("Going through the cases")
        command = [sys.executable, "-P", "-m", __name__, str(folder), kind]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MOST_SECONDS)
    if done.returncode == _REFUSED:
        raise InputError(done.stdout.decode(errors="replace").strip())
    if done.returncode:
        raise RuntimeError(f"Exit {done.returncode}: {done.stderr.decode(errors='replace')}")
    return Review.model_validate_json(done.stdout)


def review_here(folder: Path, kind: str) -> Review:
    from fedward.inference.site_cases import CASES_FILE, FOLDS_FILE, rank_cases
    from fedward.inference.site_suspects import rank_suspects
    from fedward.inference.trained import load_model

    if kind == "suspect":
        ranking, contradicted = rank_suspects(load_model(folder / MODEL_FILE))
    else:
        rankings, contradicted = rank_cases(folder), 0
        if not (own := rankings.get(CASES_FILE) or rankings.get(FOLDS_FILE)):
            raise InputError("The study's own model was not tested at this site.")
        ranking = own
    shown = min(contradicted, _MOST_CASES) if kind == "suspect" else _MOST_CASES
    gallery = Gallery.of(ranking.dataset, dict(islice(ranking.notes.items(), shown)), ranking.predict)
    rows = ranking.rows
    return Review(
        gallery=gallery, first_rows=rows[:shown], table=ranking.table(), count=len(rows), contradicted=contradicted
    )


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            found = review_here(Path(sys.argv[1]), sys.argv[2])
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)
    sys.stdout.buffer.write(found.model_dump_json().encode())
