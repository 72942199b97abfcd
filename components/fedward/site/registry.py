"""The site's own map from dataset names to folders. A study never holds a path."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, TypeAdapter, ValidationError

from fedward.data.catalogue.store import store_file
from fedward.data.source import Source
from fedward.errors import InputError
from fedward.settings import Name, Section
from fedward.storage.files import locked, require_format, write_atomically
from fedward.study.loading import explain, invalid
from fedward.study.splits import Split
from fedward.study.yaml_editing import edit_file
from fedward.study.yaml_text import read_yaml

# A store may be a shared disk, and pruning deletes all that is in these.
FEATURES_FOLDER, PRETRAINED_FOLDER = "fedward-features", "fedward-pretrained"
CHECKS_FOLDER = "fedward-checks"
# No dataset can have this name. All share it, so that a folder is not read again once it has been registered.
_HEADERS_FOLDER = "DICOM headers"
HOME_VARIABLE = "FEDWARD_HOME"
REGISTRY_FILE = "datasets.yaml"


def home_of(identity: str | None = None) -> Path:
    """Where a site or server keeps its files. Several on one machine each have a folder under `sites`."""
    home = Path(os.environ.get(HOME_VARIABLE) or Path.home() / ".fedward")
    return home / "sites" / identity if identity and (home / "sites" / identity).is_dir() else home


class SimulatedShare(Split):
    """Makes a site use only its share of a dataset that several simulated sites read."""

    site: Name
    seed: int


class Entry(Source):
    share: SimulatedShare | None = None

    def stated(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def changes_to(self, other: "Entry") -> dict[str, tuple[Any, Any]]:
        """Returns the old and the new value of each key that differs. The order of series is that of the channels."""
        old, new = self.stated(), other.stated()
        return {key: (old.get(key), new.get(key)) for key in old | new if str(old.get(key)) != str(new.get(key))}

    def headers_folder(self) -> Path | None:
        try:
            return store_of(home_of()) / CHECKS_FOLDER / _HEADERS_FOLDER
        except InputError:
            return None  # A folder that is given by its path can be read whatever is wrong with the registry.


class Registry(Section):
    format: Literal["1"] = "1"
    cache_megabytes: int = Field(default=256, ge=0)
    """Memory for preprocessed cases; the rest are cached on disk."""
    store: Path | None = None
    """The folder for pretrained weights, features and checks of the data, which outlast a run. Default: the home."""
    datasets: dict[Name, Entry] = Field(default_factory=dict)

    @classmethod
    def read(cls, home: Path) -> "Registry":
        path = home / REGISTRY_FILE
        document = (read_yaml(path) if path.exists() else None) or {}
        if not isinstance(document, dict):
            raise InputError(f"{path} is not a registry: it needs the key `datasets`. See `fedward data add`.")
        # A heading with nothing under it reads as null.
        stated = {key: value for key, value in document.items() if value is not None}
        if str(version := stated.get("format", 1)).isdecimal():
            require_format(path, int(version), 1)
        try:
            registry = cls.model_validate(stated)
        except ValidationError as error:
            raise invalid(path, explain(error, cls)) from None
        return registry.model_copy(update={"datasets": {n: e.anchored(home) for n, e in registry.datasets.items()}})

    def write(self, home: Path) -> None:
        document = {"format": 1} | self.model_dump(mode="json", exclude_defaults=True)
        write_atomically(home / REGISTRY_FILE, yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode())


def store_of(home: Path) -> Path:
    return home / (Registry.read(home).store or Path()).expanduser()


def features_folder(home: Path, dataset: str) -> Path:
    return store_of(home) / FEATURES_FOLDER / dataset


def checks_folder(home: Path, dataset: str) -> Path:
    return store_of(home) / CHECKS_FOLDER / dataset


def require_name(name: str) -> None:
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        rule = "use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit"
        raise InputError(f"{name!r} cannot name a dataset: {rule}.") from None


def register(home: Path, name: str, entry: Entry, *, replace: bool = False) -> None:
    require_name(name)
    with _editing(home) as datasets:
        if not replace and datasets.get(name, entry) != entry:
            raise InputError(f"{name} is already registered, as {datasets[name].path}. To change it, add --replace.")
        datasets[name] = entry


def unregister(home: Path, name: str) -> Entry:
    with _editing(home) as datasets:
        if name not in datasets:
            raise InputError(f"No dataset is registered as {name}. There are: {', '.join(datasets) or 'none'}.")
        for folder in (features_folder(home, name), checks_folder(home, name)):
            shutil.rmtree(folder, ignore_errors=True)
        entry = datasets.pop(name)
        for root in filter(None, (entry.path, entry.path.parent, entry.images)):
            store_file(store_of(home) / CHECKS_FOLDER / _HEADERS_FOLDER, root).unlink(missing_ok=True)
        return entry


@contextmanager
def _editing(home: Path) -> Iterator[dict[str, Entry]]:
    """Under a lock, so that two commands at once both take effect. Only the keys that change are written."""
    try:
        home.mkdir(parents=True, exist_ok=True)
        with locked(home):
            before = Registry.read(home).datasets
            yield (after := dict(before))
            changes: dict[tuple[str, ...], Any] = {} if (home / REGISTRY_FILE).exists() else {("format",): 1}
            for name in before | after:
                if name in before and name in after:
                    changed = before[name].changes_to(after[name])
                    changes |= {("datasets", name, key): new for key, (_, new) in changed.items()}
                else:
                    changes["datasets", name] = after[name].stated() if name in after else None
            edit_file(home / REGISTRY_FILE, changes)
    except OSError as error:
        raise InputError(f"Cannot write to {home}: {error.strerror}. {HOME_VARIABLE} chooses another folder.") from None
