"""Which places on the site's machine a steward may look through, and give as data.

A steward has no shell there. An error about a file quotes it, so the site's secrets must not pass for a table.
"""

import os
from pathlib import Path

from fedward.data.formats.files import TABLE_SUFFIXES, entries
from fedward.data.names import natural_key
from fedward.errors import InputError
from fedward.site.registry import Registry
from fedward_console.dataset_form import LABELS

_SUFFIXES = {
    "path": (*TABLE_SUFFIXES, ".npz", ".json"),
    "attributes": TABLE_SUFFIXES,
    "partition": TABLE_SUFFIXES,
    "images": (),
}
_SYSTEM = [Path("/", name) for name in ("bin", "boot", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys")]


def require_data(home: Path, key: str, path: Path) -> None:
    """`key` is the setting that names the path. What a command has registered already may stay."""
    if any(getattr(entry, key) == path for entry in Registry.read(home).datasets.values()):
        return
    if why := _why_not(home, key, path):
        raise InputError(f"{LABELS[key]}: {path} {why}.")


def _why_not(home: Path, key: str, path: Path) -> str:
    real, takes_folder = Path(os.path.realpath(path)), key in ("path", "images")
    if _is_of_system(real) or (real.is_relative_to(home) and real.suffix.lower() == ".json" and real.stem != "dataset"):
        return "belongs to the machine or to the site, and is no data"
    if not os.access(real, os.R_OK):
        return "does not exist on the site's machine, or the site may not read it"
    if takes_folder and real.is_dir():
        return "holds the site's own files too. Give the dataset's own folder" if home.is_relative_to(real) else ""
    if real.is_file() and {path.suffix.lower(), real.suffix.lower()} <= {*_SUFFIXES[key]}:
        return ""
    kinds = ["a folder"] * takes_folder + [f"a file that ends in {', '.join(_SUFFIXES[key])}"] * bool(_SUFFIXES[key])
    return f"is not {' or '.join(kinds)}"


def _is_of_system(real: Path) -> bool:
    """Memory that is mounted as a disk lies among the devices."""
    return any(map(real.is_relative_to, _SYSTEM)) and not real.is_relative_to("/dev/shm")


def listed_in(home: Path, folder: Path) -> list[tuple[Path, bool]]:
    """Returns the files that could be a dataset, and then the folders, each with whether it is a folder."""
    found = [(Path(entry), os.path.isdir(entry)) for entry in entries(folder)]  # noqa: PTH112
    found = [
        (path, is_folder)
        for path, is_folder in found
        if (is_folder and not _is_of_system(path))
        or (path.suffix.lower() in _SUFFIXES["path"] and not _why_not(home, "path", path))
    ]
    return sorted(found, key=lambda one: (one[1], natural_key(one[0].name)))
