"""From a file name as a table spells it to the file."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from fedward.data.cases import FileError
from fedward.data.formats.files import walk, without_suffix
from fedward.data.names import some
from fedward.storage.files import sha256_of


class Locator:
    """Takes a name as written where that file exists, and otherwise the one file under `root` that it can mean."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = f"{root.absolute()}/"
        self._hashes: dict[str, str | None] = {}

    def find(self, written: str, where: str) -> str:
        """The file's path from the root, or its absolute path if it lies elsewhere."""
        name = posixpath.normpath(written.replace("\\", "/")).removeprefix(self._prefix)
        if os.path.exists(self.root / name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            return name
        key = _key(name)
        candidates = self._by_name.get(posixpath.basename(key), [])
        if name.startswith("/") or PureWindowsPath(name).drive:
            matches = _ending(key, candidates)
        else:
            matches = [file for file in candidates if f"/{key}" in _endings(file)] or [
                file for file in candidates if any(ending.endswith(f"/{key}") for ending in _endings(file))
            ]
            if not matches and not os.path.isdir(self.root / name.partition("/")[0]):  # noqa: PTH112
                # The table was written above the root. A file's name alone would be too weak a match.
                matches = [file for file in _ending(key, candidates) if "/" in file]
        if len(matches) > 1:
            raise FileError(where, f"{written!r} could be {some(matches, 3)}", "Write its folder and its extension")
        if not matches:
            remedy = "Correct the name, restore the file, or remove the row"
            raise FileError(where, f"the file {written!r:.200} is missing from {self.root.absolute()}", remedy)
        return matches[0]

    def find_by_hash(self, written: str, sha256: str, where: str) -> str | None:
        """The file with that content: the one that is named, or else a namesake, or else any other under the root.

        Cameras give different pictures one name, so the name alone could give a row's label to another picture.
        """
        with suppress(FileError):
            named = self.find(written, where)
            # A folder has no hash, and the check reports a file that cannot be read.
            if self._hash(named) in (sha256, None):
                return named
        return self._namesake(written, sha256) or self._by_hash.get(sha256)

    def has_hash(self, written: str, sha256: str) -> bool:
        """Says whether the file that is named has that content, or where the name settles none, one of its name."""
        try:
            return self._hash(self.find(written, "")) == sha256
        except FileError:
            return self._namesake(written, sha256) is not None

    def _namesake(self, written: str, sha256: str) -> str | None:
        namesakes = self._by_name.get(posixpath.basename(_key(written.replace("\\", "/"))), [])
        return next((file for file in namesakes if self._hash(file) == sha256), None)

    def _hash(self, file: str) -> str | None:
        if file not in self._hashes:
            self._hashes[file] = None
            with suppress(OSError):
                if (path := self.root / file).is_file():
                    self._hashes[file] = sha256_of(path)
        return self._hashes[file]

    @cached_property
    def _by_hash(self) -> dict[str | None, str]:
        return {self._hash(file): file for file in reversed(walk(self.root))}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in walk(self.root):
            for name in {posixpath.basename(ending) for ending in _endings(file)}:
                files[name].append(file)
        return files


def _ending(key: str, candidates: Sequence[str]) -> list[str]:
    """For a path that starts elsewhere: the longest of the files whose whole path from the root ends it."""
    matches = [file for file in candidates if key.endswith(_endings(file))]
    return [file for file in matches if file.count("/") == max(other.count("/") for other in matches)]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _endings(file: str) -> tuple[str, str]:
    key = _key(f"/{file}")
    return key, without_suffix(key)
