"""The entry point. Commands import what they need when they run, so that help is quick."""

import sys
from typing import Annotated

import typer

from fedward.errors import InputError, RunError
from fedward_cli import data, evidence, models, nodes, plan, poc, provisioning, runs, studies

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (runs.demo, studies.init, studies.validate, studies.schema, plan.plan, runs.run):
    app.command()(command)

for analysis in (evidence.sweep, evidence.compare, evidence.evaluate):
    app.command()(analysis)
app.command()(models.predict)
app.command()(models.export)

job = typer.Typer(help="FLARE job folders.", no_args_is_help=True)
job.command()(studies.export)
app.add_typer(job, name="job")
app.add_typer(data.app, name="data")

for operation in (provisioning.provision, provisioning.doctor):
    app.command()(operation)
app.add_typer(nodes.server, name="server")
app.add_typer(nodes.site, name="site")
app.add_typer(poc.app, name="poc")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fedward {version('fedward')}")
        raise typer.Exit


@app.callback()
def fedward(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train medical-imaging models across hospitals without moving an image."""


def main() -> None:
    try:
        app()
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
