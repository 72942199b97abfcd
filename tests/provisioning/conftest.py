import shutil

import pytest
import yaml

from fedward_provision.consortium import Consortium
from fedward_provision.provision import provision
from operations.rig import PASSPHRASE


class ConsortiumFolder:
    """A consortium file, and the folder that is provisioned from it."""

    def __init__(self, folder):
        self.folder, self.out, self.kits = folder, folder / "trial", folder / "trial" / "kits"
        server = {"host": "fl.example.org", "aliases": ["fl.internal", "203.0.113.7"]}
        self.document = {"name": "trial", "server": server, "sites": ["north", "south"]}

    def provision(self, renew=(), passphrase=PASSPHRASE, revoke=()):
        """Returns the files that changed in each kit."""
        (self.folder / "consortium.yaml").write_text(yaml.safe_dump(self.document))
        done = provision(
            Consortium.read(self.folder / "consortium.yaml"), self.out, lambda new: passphrase, renew, revoke
        )
        return {kit.name: kit.changed for kit in done.kits if kit.changed}

    def files(self):
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in self.out.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def first_provisioned(tmp_path_factory):
    provisioned = ConsortiumFolder(tmp_path_factory.mktemp("provisioned"))
    provisioned.provision()
    return provisioned


@pytest.fixture
def provisioned(first_provisioned, tmp_path):
    return ConsortiumFolder(shutil.copytree(first_provisioned.folder, tmp_path / "provisioned"))
