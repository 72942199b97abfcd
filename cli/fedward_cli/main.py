"""The entry point. Commands import what they need when they run, so that help is quick."""

import sys

import typer

from fedward.errors import InputError, RunError

app = typer.Typer(
    help="Train medical-imaging models across hospitals without moving an image.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
