"""The site's own map from dataset names to folders. A study never holds a path."""

import os
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field, ValidationError

from fedward.data.source import Source
from fedward.errors import InputError
from fedward.storage import write_atomically
from fedward.study.loading import explain
from fedward.study.model import Split
from fedward.study.section import Name, Section
from fedward.study.yaml_text import read_yaml

HOME_VARIABLE = "FEDWARD_HOME"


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


class Registry(Section):
    format: Literal["1"] = "1"
    cache_megabytes: int = Field(default=1024, ge=0)
    """Memory for preprocessed cases; the rest are cached on disk."""
    datasets: dict[Name, Entry] = Field(default_factory=dict)

    @classmethod
    def read(cls, home: Path) -> "Registry":
        path = home / "datasets.yaml"
        try:
            return cls.model_validate(read_yaml(path) if path.exists() else {})
        except ValidationError as error:
            raise InputError("\n  ".join([f"{path} is not valid:", *explain(error, cls)])) from None

    def write(self, home: Path) -> None:
        document = {"format": 1} | self.model_dump(mode="json", exclude_defaults=True)
        write_atomically(home / "datasets.yaml", yaml.safe_dump(document, sort_keys=False).encode())
