"""Fails a test that starts a process without the `process` marker, so that `make test-quick` stays quick."""

import os
import sys

import pytest

_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
# Libraries ask these about the machine, once, in whichever test happens to come first.
_PROBES = {"fc-list", "file", "gcc", "git", "ld", "ldconfig", "lscpu", "nvidia-smi", "objdump", "sysctl", "uname"}
_STARTED = pytest.StashKey[list]()


def pytest_configure(config):
    started = config.stash[_STARTED] = []

    def record(event, arguments):
        if event in _EVENTS:
            program = os.fsdecode(arguments[0]) if arguments else event
            if program.rpartition("/")[2] not in _PROBES:
                started.append(program)

    sys.addaudithook(record)


def _guard(item):
    started = item.config.stash[_STARTED]
    started.clear()
    result = yield
    if started and not item.get_closest_marker("process"):
        pytest.fail(f"This test starts a process ({started[0]}). Mark it with @pytest.mark.process.", pytrace=False)
    return result


# Teardown is not guarded: it also ends the shared fixtures of earlier tests.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from _guard(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _guard(item))
