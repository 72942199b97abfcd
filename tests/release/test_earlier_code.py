"""Release 0.1.0's own code, from the clone's history, beside today's server."""

import io
import os
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from fedward.identity.revocation import KitRevocations
from fedward_provision.certificates import read_certificate
from operations.deployment import Deployment
from operations.rig import PASSPHRASE, PATIENCE, fedward, tiny_study, write_study

pytestmark = [pytest.mark.process, pytest.mark.timeout(600)]
FOLDERS = ("components", "admin_api", "provisioning", "cli")


@pytest.fixture
def earlier(tmp_path):
    """Runs that release's command."""
    archive = subprocess.run(
        ["git", "archive", "18b1fa2", *FOLDERS], cwd=Path(__file__).parents[2], capture_output=True, timeout=60
    )
    if archive.returncode:
        pytest.skip("commit 18b1fa2 is not in this clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code := tmp_path / "code", filter="data")
    (info := code / "cli" / "fedward-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fedward\nVersion: 0.1.0\n")
    variables = {"PYTHONPATH": os.pathsep.join(str(code / one) for one in FOLDERS), "FEDWARD_PASSPHRASE": PASSPHRASE}

    def run(*words, home=tmp_path):
        command = [sys.executable, "-P", "-c", "from fedward_cli.main import main; main()", *map(str, words)]
        environment = os.environ | variables | {"FEDWARD_HOME": str(home)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)

    return run


def test_a_site_one_release_behind_is_told_so_and_so_is_the_lead(earlier, tmp_path):
    deployment, today = Deployment(tmp_path, ["north"]), version("fedward")
    (tmp_path / "consortium.yaml").write_text(yaml.safe_dump(deployment.consortium))
    assert earlier("provision", tmp_path / "consortium.yaml").returncode == 0
    kits = {name: deployment.hand_out(name) for name in ("server", "admin", "north")}
    try:
        deployment.start("server")
        started = earlier("site", "start", home=deployment.home("north"))
        assert started.returncode == 1
        assert f"This site runs fedward 0.1.0, and the server {today}." in started.stderr
        study = write_study(tiny_study(), tmp_path / "study.yaml")
        run = fedward("server", "run", study, "--kit", kits["admin"], "--out", tmp_path / "out", "--site", "north")
        assert run.returncode == 2 and f"north runs fedward 0.1.0, and the server {today}." in run.stderr
    finally:
        deployment.stop()

    # Its authority can revoke, and that release cannot then write the file back without the list.
    deployment.provision(renew=["north"])
    old = read_certificate(kits["north"] / "startup" / "client.crt")
    assert KitRevocations(deployment.out / "kits" / "server", tmp_path).covers(old)
    assert "Upgrade fedward" in earlier("provision", tmp_path / "consortium.yaml").stderr
