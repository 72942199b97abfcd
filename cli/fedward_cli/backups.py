"""Commands that back up, restore and move the home of a server or a site."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedward.errors import InputError
from fedward.wording import byte_size, counted
from fedward_cli.provisioning import KitFolder, kit_folder
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward_provision.kit import Kit
    from fedward_provision.node import Node

Role = Literal["server", "site"]
NewFile = Annotated[Path, typer.Argument(metavar="FILE", help="A new file. It is not encrypted.")]
_SECRET = {
    "server": "It holds the server's key and every run's model, so keep it secret.",
    "site": "It holds the site's key and its runs' state, so keep it as you keep patient data.",
}


def back_up_server(file: NewFile, kit: KitFolder = None) -> None:
    """Write the kit, the runs and the admitted machines to one file. The server can keep running."""
    _back_up("server", file, kit)


def back_up_site(file: NewFile, kit: KitFolder = None) -> None:
    """Write the kit, the policy, the datasets' list, the books and the runs to one file. The site can keep running."""
    _back_up("site", file, kit)


def restore_server(file: Annotated[Path, typer.Argument(metavar="FILE", help="From `fedward server backup`.")]) -> None:
    """Add what the home lacks from a backup. Stop the server first."""
    _restore("server", file)
    say("If the consortium has removed a site or revoked a key since, copy the current kit here before you start.")
    say("A site that first connected after the backup is admitted from the next machine that has its kit.")


def restore_site(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="From `fedward site backup` or `move`.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="The home was put back by other means, such as a disk's snapshot.")
    ] = False,
) -> None:
    """Add what the home lacks from a backup. Stop the site first."""
    from fedward.site.restores import UNSETTLED
    from fedward_provision.home_restore import restore_in_place

    if in_place == bool(file):
        raise InputError("Name a backup, or pass --in-place.")
    if not file:
        restore_in_place(_node())
    if not file or _restore("site", file):
        say(f"Warning: the books may lack later spending. {UNSETTLED} Approvals must be given again.", err=True)


def move(file: NewFile, kit: KitFolder = None) -> None:
    """Pack a stopped site up for another machine, with its budget, policy and approvals. It then cannot start here."""
    from fedward_provision.home_backup import move_site

    move_site(_node(), _kit("site", kit), file)
    say(f"Wrote {file}. {_SECRET['site']}\nThe site can no longer start here.")
    say(f"On the new machine, run `fedward site restore {file.name}`, mount the data, and run `fedward doctor`.")


def _node() -> "Node":
    from fedward.site.registry import home_of
    from fedward_provision.node import Node

    return Node.at(home_of())


def _kit(role: Role, given: Path | None) -> "Kit":
    from fedward_provision.kit import Kit

    running = None if given else _node().kit()
    return Kit.read(running.folder if running else kit_folder(given), role)


def _back_up(role: Role, file: Path, kit: Path | None) -> None:
    from fedward_provision.home_backup import back_up

    manifest = back_up(_node(), _kit(role, kit), file)
    say(f"Wrote {file}: {counted(len(manifest.files), 'file')}, {byte_size(file.stat().st_size)}. {_SECRET[role]}")


def _restore(role: Role, file: Path) -> bool:
    """Returns whether the steward has yet to settle the books."""
    from fedward_provision.home_restore import restore

    done = restore(node := _node(), role, file)
    say(f"Restored the {role} in {node.home}, from a backup of {done.manifest.time:%Y-%m-%d %H:%M}Z.")
    if done.kept:
        say(f"The home keeps its own {', '.join(done.kept)}.")
    if done.aside:
        say(f"What the backup replaced is in {done.aside}.")
    return done.unsettled
