import pytest

from support.models import trained
from support.studies import VOLUMES


@pytest.fixture(scope="package")
def classified(tmp_path_factory, shades):
    return trained(tmp_path_factory.mktemp("classified"), shades)


@pytest.fixture(scope="package")
def personalised(tmp_path_factory, shades):
    return trained(tmp_path_factory.mktemp("personalised"), shades, "strategy={name: fedcmc, core_epochs: 2}")


@pytest.fixture(scope="package")
def segmented(tmp_path_factory, phantoms):
    overrides = ("image.spacing=[8, 8, 8]", "training.local_epochs=4", "training.rounds=3", "simulation.split=pooled")
    return trained(tmp_path_factory.mktemp("segmented"), phantoms, *overrides, document=VOLUMES)
