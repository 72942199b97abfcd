"""The service says what a run really protected, and when its model is at chance."""

import pytest

from admin.rig import PASSWORD, sign_in
from fedward_admin.accounts import users
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import UserChange
from support.models import trained
from support.studies import write_shades


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_the_page_and_the_api_give_the_real_unit_and_the_warnings(harness, tmp_path):
    table = write_shades(tmp_path / "data") / "labels.csv"
    table.write_text(table.read_text().replace("patient_id", "lesion_id"))
    keys = ("privacy={unit: patient, epsilon: 1}", "training={rounds: 1, batch_size: 100, lr: 1.0e-9}", "seed=1")
    run = harness.adopt(trained(tmp_path, table.parent, *keys).record())

    shown = harness.client("lead").get(f"/runs/{run}").json()
    assert {site["privacy_unit"] for site in shown["sites"].values()} == {"sample"}
    assert ["at chance" in line for line in shown["warnings"]] == [True, False]
    assert harness.client("member").get(f"/runs/{run}").json()["warnings"] == shown["warnings"][:1]
    users.change_user(harness.database, CONSOLE, "lead", UserChange(password=PASSWORD))
    sign_in(browser := harness.client(prefix=""), "lead")
    page = browser.get(f"/runs/{run}").text
    assert "at chance" in page and "for each sample" in page and "for each patient" not in page
