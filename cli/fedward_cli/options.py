"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study, such as training.rounds=10."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Sites = Annotated[
    list[str] | None, typer.Option("--site", metavar="NAME", help="Invite this site.", show_default="all connected")
]
