import pytest

from support.backbones import probing
from support.studies import PICTURES


@pytest.fixture
def probe(loopback, backbone):
    return lambda *keys, **options: loopback(*keys, **{"document": probing(PICTURES, backbone)} | options)
