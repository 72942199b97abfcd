"""The real service on a real database, with a FLARE server that is down. What needs one up is in operations/."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from admin.rig import PRIVATE, Harness
from browser.rig import PASSWORD, STUDY, new_page
from fedward_admin.accounts import users
from fedward_admin.browser.runtime import runtime_folder
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import NewUser
from fedward_admin.service import Service
from fedward_admin.settings import Settings
from fedward_provision.poc import Poc
from operations.rig import free_port, until
from support.models import trained


@pytest.fixture(scope="session")
def postgresql():
    if not (initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    # It refuses to run as root, and no other account can reach pytest's own folders.
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    url = f"postgresql://test@127.0.0.1:{port}"

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
            return True

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.chown(folder, user or os.geteuid())
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        create = [initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, check=True, timeout=120, **options)
        start = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with subprocess.Popen(start, **options) as server:
            try:
                until(answers, 60)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


@pytest.fixture
def new_settings(request):
    def make(kind, folder):
        if kind == "sqlite":
            return Settings(folder)
        url, name = request.getfixturevalue("postgresql"), f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return Settings(folder, f"{url}/{name}")

    return make


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.process)])
def settings(request, new_settings, tmp_path):
    return new_settings(request.param, tmp_path / "service")


@pytest.fixture(scope="session")
def kit(tmp_path_factory):
    return Poc.prepare(tmp_path_factory.mktemp("idle"), 1).admin_kit


@pytest.fixture(scope="session")
def finished(tmp_path_factory, shades):
    """A private run of the sites a, b and c."""
    return trained(tmp_path_factory.mktemp("finished"), shades, *PRIVATE).record()


@pytest.fixture
def harness(settings, kit):
    service = Service(settings, kit)
    yield Harness(service)
    service.stop()


@pytest.fixture(scope="session")
def with_clinics(tmp_path_factory, shades):
    """A finished run that invited the browsers of `clinic` and `practice`, and did not wait for them."""
    keys = ("browsers.per_round=0", "training.rounds=6", "training.lr=0.05")
    return trained(tmp_path_factory.mktemp("clinics"), shades, *keys, document=STUDY).record()


@pytest.fixture
def page(chromium, harness):
    with harness.serving() as url, new_page(chromium, url) as page:
        yield page


@pytest.fixture
def clinic(harness, with_clinics, installed_runtime):
    """The address of a finished run's page for clinics. The clinic has the users `first` and `second`."""
    shutil.copytree(installed_runtime, runtime_folder(harness.service.settings.folder))
    for name in ("first", "second"):
        users.add_user(harness.database, CONSOLE, NewUser(name=name, role="member", site="clinic", password=PASSWORD))
    return f"/runs/{harness.adopt(with_clinics)}/clinic"


@pytest.fixture
def pictures(shades):
    return sorted(shades.glob("*-a-*-0.png"))
