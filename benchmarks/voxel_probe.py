"""The probe for segmentation, as `recipe: auto` plans it: under differential privacy, and beside a network."""

from fedward.evaluation.record import RunRecord
from fedward.site.results import CaseResults
from fedward.site.simulated import simulated_run_folders
from harness import DATASETS, Bench, each, main, score, table, usage_of

SETTINGS = {"ε = 8, shared": (8, "shared"), "ε = 3, shared": (3, "shared"), "ε = 3, own": (3, "own")}
SHARED = {"ε = 3, shared": (3, "shared")}
UNDRAWN = "regions_may_be_missing=true"


def hippocampus(bench: Bench) -> None:
    _private(bench, "hippocampus", "sample", SETTINGS)


def lgg(bench: Bench) -> None:
    _private(bench, "lgg", "patient", SETTINGS, "regions={tumour: [1]}", "simulation.split=natural")


def head_neck(bench: Bench) -> None:
    _private(bench, "head-neck", "sample", SHARED, UNDRAWN)


def ultrasound(bench: Bench) -> None:
    _private(bench, "ultrasound", "sample", SHARED)


def few_patients(bench: Bench) -> None:
    """Without privacy, validation chooses between the probe and a network of two minutes."""
    data, rows = bench.data / DATASETS["head-neck"], []
    for run in (bench.run("auto", "training.minutes=2", f"seed={seed}", data=data) for seed in bench.seeds):
        probe, *network = (run.learning_curve()[number] for number in sorted(run.learning_curve()))
        kept = "network" if run.summary()["selected_round"] else "probe"
        rows.append([run.study.seed, f"{probe:.3f}", f"{max(network):.3f}", kept, f"{score(run):.3f}"])
    table(["Seed", "The probe on validation", "The network's best round", "Kept", "Test Dice"], rows)


def _private(bench: Bench, name: str, unit: str, settings: dict[str, tuple[int, str]], *keys: str) -> None:
    data, flags, rows = bench.data / DATASETS[name], ["--one-case-per-patient"] * (unit == "patient"), []
    for setting, (epsilon, noise) in settings.items():
        shared = ", noise: shared, secure_aggregation: true" * (noise == "shared")
        privacy = f"privacy={{unit: {unit}, epsilon: {epsilon}{shared}}}"
        runs = [bench.run("auto", *keys, privacy, f"seed={seed}", data=data, flags=flags) for seed in bench.seeds]
        exact, usages = [_exact(run) for run in runs], list(map(usage_of, runs))
        intervals = [run.summary()["details"]["test"]["intervals"].get("dice", (0, 1)) for run in runs]
        held = sum(low <= true <= high for true, (low, high) in zip(exact, intervals, strict=True))
        sizes = "; ".join(f"{run.study.model.channels} on {'×'.join(map(str, run.study.shape))}" for run in runs)
        seconds = (f"{max(getattr(usage, key) for usage in usages):.0f}" for key in ("seconds", "cpu"))
        rows.append([setting, each(exact), each(map(score, runs)), f"{held} of {len(runs)}", sizes, *seconds])
    table([name, "Exact Dice", "Reported", "Interval held it", "Plans", "Most seconds", "Most CPU seconds"], rows)


def _exact(run: RunRecord) -> float:
    """Returns the Dice of the test results that stay at the sites, which no noise has touched."""
    kept = CaseResults.joined([*filter(None, map(CaseResults.load, simulated_run_folders(run).values()))])
    target = run.study.target
    outputs = list(map(str, range(kept.results.values.shape[1])))
    return target.score(target.statistics(kept.results, final=True), outputs).metrics["dice"]


if __name__ == "__main__":
    main(__doc__, [hippocampus, lgg, head_neck, ultrasound, few_patients])
