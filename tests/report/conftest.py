"""A small run of each task, on synthetic pictures and on synthetic volumes."""

import functools

import pytest

from support.blocks import blocks_study, write_blocks
from support.models import trained


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    @functools.cache
    def run(task, dimensions, *overrides):
        folder = tmp_path_factory.mktemp(task)
        study = blocks_study(task, dimensions)
        return trained(folder, write_blocks(folder / "data", task, dimensions), *overrides, document=study).record()

    return run
