"""These tests hold today's code to release 0.1.0 (commit 18b1fa2). Never change a fixture to make one pass."""

import json
import os

import pytest

from release.stored import FIXTURES, assert_kept, unpack, write_plugin


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """The folder of the synthetic datasets `shades` and `phantoms`."""
    return unpack("data", tmp_path_factory.mktemp("synthetic"))


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs the tiny network for this process and for those that it starts."""
    import torch

    torch.set_num_threads(1)
    monkeypatch.syspath_prepend(folder := write_plugin(tmp_path / "plugin"))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def pinned(request):
    """`pinned(value)` asserts that a value holds all that the same test found with the release's code."""
    path = FIXTURES / f"{request.path.stem.removeprefix('test_')}.json"
    test, recording = request.node.name, request.config.pluginmanager.has_plugin("recording")

    def compare(value, **options):
        released = json.loads(path.read_text()) if path.exists() else {}
        if recording:
            released[test] = value
            lines = (f"{json.dumps(name)}: {json.dumps(one)}" for name, one in released.items())
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        assert_kept(json.loads(json.dumps(released[test])), json.loads(json.dumps(value)), **options)

    return compare
