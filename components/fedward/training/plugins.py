"""Models and losses from packages that a site has chosen to install. A job never carries code."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Literal

from fedward.errors import InputError
from fedward.settings import PLUGIN_PREFIX


class NotInstalledError(InputError):
    """A study needs a package that is not here."""


def load_plugin(group: Literal["fedward.models", "fedward.losses"], name: str) -> Callable[..., Any]:
    offered = entry_points(group=group)
    wanted = name.removeprefix(PLUGIN_PREFIX)
    if wanted not in offered.names:
        installed = ", ".join(sorted(offered.names)) or "none"
        raise NotInstalledError(f"{name}: no installed package offers it in the group {group}. Installed: {installed}.")
    return offered[wanted].load()
