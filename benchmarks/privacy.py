"""What differential privacy and masks cost."""

from fedward.evaluation.record import RunRecord, saving
from fedward.ledger import Spent
from harness import Bench, each, main, mean, score, table

IID = "simulation.split=iid"
DP_SGD = ("training.optimizer=sgd", "training.momentum=0", "training.batch_size=128")
# The step shrinks as the noise grows, so that their product stays what validation cases chose at ε = 8.
STEPS = {8: 0.6, 3: 0.3, 1: 0.1}


# The inverse of each class's share of this public dataset. A study would take them from the literature.
RARITY = (
    "training.class_weights={basophil: 1, eosinophil: 0.4, erythroblast: 0.8, ig: 0.4, lymphocyte: 1, monocyte: 0.85,"
    " neutrophil: 0.35, platelet: 0.5}"
)


def samples(bench: Bench) -> None:
    rows = [["none", "", each(map(score, bench.over_seeds("blood", IID)))]]
    for epsilon, lr in STEPS.items():
        runs = bench.over_seeds("blood", IID, RARITY, *DP_SGD, f"training.lr={lr}", *_private("sample", epsilon))
        rows.append([epsilon, _noise(runs[0]), each(map(score, runs))])
    table(["ε", "Noise multiplier", "Balanced accuracy"], rows)


def patients(bench: Bench) -> None:
    """The hospitals have 1 to 45 patients each. Pooled, the same patients need one site's noise and not five."""
    rows = []
    for split in ("natural", "pooled"):
        keys = (f"simulation.split={split}", "holdout.method=independent")
        areas = [each(score(run, "auc") for run in bench.over_seeds("lgg-slices", *keys))]
        for epsilon, lr in STEPS.items():
            runs = bench.over_seeds("lgg-slices", *keys, *DP_SGD, f"training.lr={lr}", *_private("patient", epsilon))
            areas.append(each(score(run, "auc") for run in runs))
        rows.append([split, *areas])
    table(["AUC", "No privacy", *(f"ε = {epsilon}" for epsilon in STEPS)], rows)


def masks(bench: Bench) -> None:
    keys = ("privacy.secure_aggregation=true", "compression.uplink.codec=linear", "compression.downlink.codec=adaptive")
    plain, masked = bench.over_seeds("blood"), bench.over_seeds("blood", *keys)
    moved = [run.bytes_moved() for run in masked]
    kept = mean(map(score, masked)) / mean(map(score, plain))
    ratios = each((one["up_uncompressed"] / one["up"] for one in moved), 1), each(map(saving, moved), 1)
    table(
        ["Plain", "Masked", "Kept", "Uplink ratio", "Both ways"],
        [[each(map(score, plain)), each(map(score, masked)), f"{kept:.1%}", *ratios]],
    )


def _private(unit: str, epsilon: float) -> tuple[str, str]:
    return f"privacy.unit={unit}", f"privacy.epsilon={epsilon}"


def _noise(run: RunRecord) -> str:
    return f"{mean(row.noise for row in run.entries(Spent)):.2f}"


if __name__ == "__main__":
    main(__doc__, [samples, patients, masks])
