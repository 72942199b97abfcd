"""Stock FLARE's `FedAvgRecipe` at its defaults: PLAN runs it in the simulator, and PLAN ADMIN_KIT on a server."""

import json
import sys
from pathlib import Path

from networks import NETWORKS
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import ProdEnv, SimEnv


def main(plan_file: str, kit: str | None = None) -> None:
    plan = json.loads(Path(plan_file).read_text())
    recipe = FedAvgRecipe(
        model=NETWORKS[plan["network"]](),
        min_clients=len(plan["sites"]),
        num_rounds=plan["rounds"],
        train_script=str(Path(__file__).with_name("client.py")),
        train_args=plan_file,
    )
    if kit:
        recipe.execute(ProdEnv(kit, login_timeout=120, username=Path(kit).name)).get_result()
    else:
        recipe.execute(SimEnv(clients=list(plan["sites"]), workspace_root=str(Path(plan_file).parent)))


if __name__ == "__main__":
    main(*sys.argv[1:])
