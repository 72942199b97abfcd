"""`fedward users` and `fedward tokens`, on the admin service at FEDWARD_URL."""

from datetime import datetime
from typing import Annotated, Literal

import typer

from fedward_cli.options import AsJson
from fedward_cli.remote import connect
from fedward_cli.service import new_password
from fedward_cli.terminal import print_json, say, say_table

users = typer.Typer(help="The admin service's users.", no_args_is_help=True)
tokens = typer.Typer(help="Tokens for the admin service's API.", no_args_is_help=True)

Role = Literal["admin", "lead", "member", "auditor"]
Name = Annotated[str, typer.Argument(help="The user's name.")]
Site = Annotated[str | None, typer.Option(help="A member's site or clinic.")]
NewSite = Annotated[bool, typer.Option("--new-site", help="The site is new, though its name is like another's.")]


@users.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the users."""
    with connect() as client:
        found = client.users()
    if as_json:
        return print_json(users=[user.model_dump() for user in found])
    rows = ([u.name, u.role, u.site, "disabled" if u.disabled else "single sign-on" * u.sso] for u in found)
    return say_table(["User", "Role", "Site", ""], rows)


@users.command()
def add(
    name: Name,
    role: Annotated[Role, typer.Option(help="What they may do.", show_default=False)],
    site: Site = None,
    tokens_only: Annotated[bool, typer.Option("--no-password", help="For a program, which uses tokens.")] = False,
    new_site: NewSite = False,
) -> None:
    """Add a user. It asks for their first password."""
    with connect() as client:
        user = client.add_user(name, role, site, None if tokens_only else new_password(name), new_site=new_site)
    say(f"Added {user.name}, as {' at '.join(filter(None, (user.role, user.site)))}.")


@users.command()
def change(
    name: Name,
    role: Annotated[Role | None, typer.Option(help="A new role.")] = None,
    site: Site = None,
    password: Annotated[bool, typer.Option("--new-password", help="Ask for one. It ends their tokens.")] = False,
    disabled: Annotated[bool | None, typer.Option("--disable/--enable", help="Disabling revokes their tokens.")] = None,
    new_site: NewSite = False,
) -> None:
    """Change a user's role, site or password, or shut them out or let them back in."""
    with connect() as client:
        secret = new_password(name) if password else None
        user = client.change_user(name, role=role, site=site, password=secret, disabled=disabled, new_site=new_site)
    say(f"{user.name}: {', '.join(filter(None, (user.role, user.site, 'disabled' * user.disabled)))}.")


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List your tokens or, for an admin or auditor, everyone's."""
    with connect() as client:
        found = client.tokens()
    if as_json:
        return print_json(tokens=[token.model_dump() for token in found])
    rows = ([t.id, t.user, t.label, *map(_day, (t.created, t.expires, t.revoked))] for t in found)
    return say_table(["Id", "User", "Label", "Made", "Expires", "Revoked"], rows)


@tokens.command()
def create(
    label: Annotated[str, typer.Argument(help="What it is for.")],
    user: Annotated[str | None, typer.Option(help="An admin may name another user.")] = None,
    days: Annotated[int | None, typer.Option(help="How long it lasts.", show_default="until revoked")] = None,
) -> None:
    """Make a token, and print it this once."""
    with connect() as client:
        say(client.create_token(label, user, days).token)


@tokens.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID", help="From `fedward tokens list`.")]) -> None:
    """End a token at once."""
    with connect() as client:
        token = client.revoke_token(token_id)
    say(f"Revoked {token.id}, of {token.user}: {token.label}")


def _day(time: datetime | None) -> str | None:
    return f"{time:%Y-%m-%d}" if time else None
