"""A consortium on loopback whose kits are handed out to homes, as people would."""

import shutil

import yaml

from fedward_provision.consortium import Consortium
from fedward_provision.node import Node
from fedward_provision.provision import provision
from operations.rig import PASSPHRASE, PATIENCE, free_port


class Deployment:
    def __init__(self, folder, sites=("steady",)):
        self.folder, self.out = folder, folder / "trial"
        self.consortium = {"name": "trial", "server": {"host": "127.0.0.1", "port": free_port()}, "sites": [*sites]}

    def provision(self, renew=(), revoke=()):
        (self.folder / "consortium.yaml").write_text(yaml.safe_dump(self.consortium))
        provision(Consortium.read(self.folder / "consortium.yaml"), self.out, lambda new: PASSPHRASE, renew, revoke)

    def home(self, name):
        return self.folder / "homes" / name

    def node(self, name):
        return Node.at(self.home(name))

    def hand_out(self, name, to=None):
        return shutil.copytree(self.out / "kits" / name, self.home(to or name) / "kit", dirs_exist_ok=True)

    def add(self, site):
        self.consortium["sites"].append(site)
        self.provision()
        return self.hand_out(site if isinstance(site, str) else site["name"])

    def start(self, *names):
        """Side by side, and without the command's own checks of the kit."""
        started = {name: self.node(name).spawn(self.home(name) / "kit") for name in names}
        for name, process in started.items():
            assert self.node(name).await_ready(process, PATIENCE)

    def stop(self):
        for home in (self.folder / "homes").glob("*"):
            Node.at(home).stop()
