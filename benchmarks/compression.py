"""Accuracy against measured bytes."""

from fedward.evaluation.record import RunRecord
from fedward.storage.ledger import Transfer
from fedward.text.wording import byte_size
from harness import ADAPTIVE, FLIP, Bench, each, main, mean, overlap, score, table

# The comparison paper's Table 2, with its nominal ratios. It compresses the uplink alone.
PAPER = {
    "none": ("1", "{codec: none}"),
    "qsgd, 4 levels": ("12.8", "{codec: qsgd, levels: 4}"),
    "qsgd, 8 levels": ("9.1", "{codec: qsgd, levels: 8}"),
    "qsgd, 16 levels": ("6.4", "{codec: qsgd, levels: 16}"),
    "terngrad": ("16", "{codec: terngrad}"),
    "signsgd, majority vote": ("32", "{codec: signsgd}", "strategy.combine=majority_vote"),
    "topk 10%": ("10", "{codec: topk, fraction: 0.1}"),
    "topk 1%": ("100", "{codec: topk, fraction: 0.01}"),
    "topk 0.1%": ("1000", "{codec: topk, fraction: 0.001}"),
    "randk 1%": ("100", "{codec: randk, fraction: 0.01}"),
    "hybrid": ("400", "{codec: hybrid}"),
}

# Example jobs with networks of real size, and few enough rounds for a CPU.
REAL_SIZE = {
    "U-Net": (
        "hippocampus",
        "model.channels=[16, 32, 64, 128, 256]",
        "training.rounds=4",
        "training.precision=float32",
    ),
    "ResNet-18": (
        "blood",
        "model={name: resnet18, pretrained: timm/resnet18.a1_in1k}",
        # The last feature maps are 2×2. At 32 pixels most kernels would learn one tap of nine, and compress too well.
        "image.size=48",
        "training={rounds: 8, batch_size: 64, optimizer: adamw, lr: 0.003}",
    ),
}


def ratio(run: RunRecord) -> float:
    return run.totals.bytes.saving


def headline(bench: Bench) -> None:
    plain, ours = bench.over_seeds("blood"), bench.over_seeds("blood", *ADAPTIVE)
    kept = mean(map(score, ours)) / mean(map(score, plain))
    table(
        ["none", "adaptive", "Kept", "Ratio"],
        [[each(map(score, plain)), each(map(score, ours)), f"{kept:.1%}", each(map(ratio, ours), 1)]],
    )


def segmentation(bench: Bench) -> None:
    studies = {"none": bench.over_seeds("lgg", FLIP), "adaptive": bench.over_seeds("lgg", FLIP, *ADAPTIVE)}
    rows = [[name, *overlap(runs), f"{mean(map(ratio, runs)):.1f}"] for name, runs in studies.items()]
    table(["Codec", "Dice", "HD95 (mm)", "Ratio"], rows)


def frontier(bench: Bench) -> None:
    plain, rows = mean(map(score, bench.over_seeds("blood"))), []
    for target in (200, 300):
        runs = bench.over_seeds("blood", *ADAPTIVE, *_ratios(target))
        rows.append(
            [
                target,
                f"{mean(map(ratio, runs)):.0f}",
                f"{_payload_ratio(runs):.0f}",
                each(map(score, runs)),
                f"{mean(map(score, runs)) / plain:.1%}",
            ]
        )
    table(["Target", "Ratio", "Uplink payloads alone", "Balanced accuracy", "Kept"], rows)


def real_size(bench: Bench) -> None:
    rows = []
    for network, study in REAL_SIZE.items():
        plain = bench.over_seeds(*study)
        rows.append([network, "none", "", each(map(score, plain)), ""])
        for target in (100, 300, 1000):
            runs = bench.over_seeds(*study, *ADAPTIVE, *_ratios(target))
            kept = mean(map(score, runs)) / mean(map(score, plain))
            rows.append([network, target, each(map(ratio, runs), 0), each(map(score, runs)), f"{kept:.1%}"])
    table(["Network", "Target", "Ratio", "Score", "Kept"], rows)


def secure(bench: Bench) -> None:
    keys = ("privacy.secure_aggregation=true", "compression.uplink.codec=linear", ADAPTIVE[1], *_ratios(100))
    rows = []
    for network, study in REAL_SIZE.items():
        # The hippocampus job has two sites, and secure aggregation needs three.
        three = ["simulation.sites=3"] * (network == "U-Net")
        plain, runs = bench.over_seeds(*study, *three), bench.over_seeds(*study, *three, *keys)
        moved = [run.bytes_moved() for run in runs]
        ways = [f"{min(one[f'{way}_uncompressed'] / one[way] for one in moved):.1f}" for way in ("up", "down")]
        kept, both = mean(map(score, runs)) / mean(map(score, plain)), f"{min(map(ratio, runs)):.1f}"
        rows.append([network, each(map(score, plain)), each(map(score, runs)), f"{kept:.1%}", *ways, both])
    table(["Network", "No compression", "Secure", "Kept", "Least ratio up", "Down", "Both ways"], rows)


def papers(bench: Bench) -> None:
    configurations = {
        name: (nominal, f"compression.uplink={link}", *rest) for name, (nominal, link, *rest) in PAPER.items()
    }
    configurations["adaptive, both ways"] = ("102", *ADAPTIVE)
    plain, rows = bench.over_seeds("blood"), []
    for name, (nominal, *overrides) in configurations.items():
        runs = bench.over_seeds("blood", *overrides)
        reached = [_to_target(run, baseline) for run, baseline in zip(runs, plain, strict=True)]
        uplink = mean(moved["up_uncompressed"] / moved["up"] for moved in (run.bytes_moved() for run in runs))
        costs = ["not reached", "", ""]
        if all(reached):
            rounds, up, both = (mean(column) for column in zip(*reached, strict=True))
            costs = [f"{rounds:.0f}", byte_size(up), byte_size(both)]
        rows.append([name, nominal, f"{_payload_ratio(runs):.1f}", f"{uplink:.1f}", each(map(score, runs)), *costs])
    table(
        [
            "Uplink",
            "Nominal",
            "Payload",
            "Message",
            "Balanced accuracy",
            "Rounds to 95%",
            "Up by then",
            "Both ways by then",
        ],
        rows,
    )


def _ratios(target: int) -> list[str]:
    return [f"compression.{way}.ratio={target}" for way in ("uplink", "downlink")]


def _payload_ratio(runs: list[RunRecord]) -> float:
    rows = [row for run in runs for row in run.entries(Transfer)]
    return sum(row.up_uncompressed for row in rows) / sum(row.up_payload for row in rows)


def _to_target(run: RunRecord, baseline: RunRecord) -> tuple[int, int, int] | None:
    """Rounds, bytes up and bytes both ways until validation reaches 95% of the baseline's last score."""
    target = 0.95 * baseline.scored("validation")[-1].pooled.metrics[run.metric]
    for scored in run.scored("validation"):
        if scored.pooled.metrics[run.metric] >= target:
            up, moved = (int(run.totals.curve(measure).so_far[scored.round]) for measure in ("up", "moved"))
            return scored.round, up, moved
    return None


if __name__ == "__main__":
    main(__doc__, [headline, segmentation, frontier, real_size, secure, papers])
