"""`fedward plan`: a study's noise, whether its patients suffice, and its bytes and time under each codec."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError
from fedward_cli.options import OneCasePerPatient, Overrides, PatientPattern, StudyFile
from fedward_cli.patients import Cases, in_words, stated_counts, stated_verdict
from fedward_cli.runs import source_for
from fedward_cli.terminal import plan_in_words, say, say_privacy, say_table

if TYPE_CHECKING:
    from fedward.simulation.preview import Preview
    from fedward.study import Study

_TYPICAL_SITES = (100, 1000, 10_000)


def plan(
    study_file: StudyFile,
    budget: Annotated[str | None, typer.Option(metavar="200MB", help="The most that the whole study may move.")] = None,
    bandwidth: Annotated[str, typer.Option(metavar="10Mbit", help="Of a site's link, each second.")] = "10Mbit",
    sites: Annotated[
        int | None, typer.Option(min=1, show_default="simulation.sites", help="How many take part.")
    ] = None,
    cases: Cases = None,
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(help="Show the plan, and judge the patients, for this data.")] = None,
    patient_pattern: PatientPattern = None,
    one_case_per_patient: OneCasePerPatient = False,
) -> None:
    """Show a study's plan, its noise, whether its patients suffice, and its bytes and time under each codec."""
    from fedward.study import load_study

    study = load_study(study_file, overrides or ())
    allowed = None if budget is None else _bytes_in("--budget", budget)
    speed = _bytes_in("--bandwidth", bandwidth.strip().removesuffix("/s").replace("bps", "bit"))
    if data and not (study.awaits_recipe or study.privacy.in_training):
        raise InputError("--data is for a study that leaves keys to `recipe: auto`, or has differential privacy.")
    preview = None
    if data or (study.awaits_recipe and (_is_registered(study) or not study.privacy.in_training)):
        from fedward.simulation.preview import Preview

        preview = Preview(study, source_for(data, study, patient_pattern, one_case_per_patient))
    simulated = (
        len(preview.training) if preview else 1 if study.simulation.split == "pooled" else study.simulation.sites
    )
    count = sites or (len(cases) if cases and cases[1:] else simulated)
    # Stated counts are of the real sites, for which the data at hand only stands in.
    if preview and (cases or count == simulated):
        verdict = preview.verdict(stated_counts(count, cases))
    else:
        verdict = stated_verdict(study, count, cases)
    try:
        if not study.awaits_recipe:
            _say_traffic(study, count, cases, (budget, allowed), (bandwidth, speed))
        elif preview:
            _say_traffic(_say_recipe(study, preview), count, cases, (budget, allowed), (bandwidth, speed))
        else:
            say_privacy(study)
            say("The recipe's plan and its bytes depend on the images. To see them, add --data FOLDER.")
    finally:
        # It also explains a plan that failed because noise hid the data.
        if verdict:
            say(f"\n{in_words(verdict)}")


def _is_registered(study: "Study") -> bool:
    from fedward.site.registry import Registry, home_of

    return study.dataset in Registry.read(home_of()).datasets


def _say_traffic(
    study: "Study", sites: int, cases: Sequence[int] | None, limit: tuple[str | None, int | None], line: tuple[str, int]
) -> None:
    """`limit` and `line` are the budget and the bandwidth, each as it was typed and in bytes."""
    from rich import box
    from rich.table import Column, Table

    from fedward.simulation.traffic import plan_study
    from fedward.study.recipe.transport import recommended_link
    from fedward.study.subruns import count_runs
    from fedward.text.wording import byte_size, duration
    from fedward_cli.tables import plain_console

    (budget, allowed), (bandwidth, speed) = limit, line
    if study.has_subruns:
        runs = count_runs(study, sites)
        say(f"With its folds and baselines it trains {runs} models. Time and bytes are given for one of them.")
    if study.strategy.probe_only:
        return _say_probe(study, sites, speed)
    found = plan_study(study, sites)

    headings = ("All sites", "Ratio", f"Time at {bandwidth}", *(["Fits"] if allowed else []))
    table = Table("Codec, both ways", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE_HEAD)
    rows = {estimate.link.codec: estimate.total for estimate in found.estimates}
    for name, total in (*rows.items(), ("as the study has it", found.as_written)):
        fits = ["yes" if total <= allowed else "no"] if allowed else []
        table.add_row(
            name, byte_size(total), f"{rows['none'] / total:.1f}×", duration(total / found.sites / speed), *fits
        )
    console = plain_console()
    console.print(
        f"{study.name}: {found.layout.size:,} parameters travel ({byte_size(found.layout.nbytes)}), "
        f"for {study.training.rounds} rounds at {found.sites} sites. Time is one site's, on its own link."
    )
    if not (
        study.classes or (study.target.dense and study.regions and (study.image.channels or study.dimensions == 2))
    ):
        console.print(
            "The study leaves its outputs to the data, so the fewest are assumed. List them for an exact size."
        )
    console.print(table)
    if study.privacy.differential:
        _say_noise(study, cases or _TYPICAL_SITES, found.sites)
    if study.privacy.secure_aggregation:
        return say(
            "Secure aggregation takes only linear or none as uplink, so the last row applies. It counts the keys."
        )
    if not (best := found.recommend(allowed)):
        raise InputError(
            f"Nothing fits {budget}: envelopes and buffers take {byte_size(found.least)}. Use fewer rounds."
        )
    link, reason = recommended_link(study)
    if allowed:
        link = {"codec": best.link.codec} | ({"budget": int(best.link.budget)} if best.link.budget else {})
    keys = ", ".join(f"{key}: {value}" for key, value in link.items())
    say(f"Recommended: {best.link.codec}, which moves {byte_size(best.total)}." + ("" if allowed else f" {reason}"))
    print(f"compression:\n  uplink: {{{keys}}}\n  downlink: {{{keys}}}")
    if best.total < rows["adaptive"]:
        console.print("That is tighter than adaptive's default. Simulate the study to see what it costs in accuracy.")
    return None


def _say_recipe(study: "Study", preview: "Preview") -> "Study":
    """Returns the planned study, with the data's outputs."""
    from fedward.study.model_spec import bound_to
    from fedward.study.written import plan_text

    made = preview.plan()
    assert made.needs
    for line in plan_text(study, made.study, made.reasons).splitlines():
        say(line)
    say(f"\nOn this machine: {plan_in_words(made.study, made.needs.minutes, made.needs.megabytes)}")
    if study.privacy.differential:
        say("The fingerprint is noised, so a run's plan may differ.")
    say("")
    return bound_to(made.study, preview.spec)


def _say_probe(study: "Study", sites: int, speed: int) -> None:
    from fedward.privacy.plan import PROBE, plan_statistics
    from fedward.privacy.shared_noise import margin_of
    from fedward.simulation.traffic import probe_bytes
    from fedward.study.subruns import count_runs
    from fedward.text.wording import byte_size, duration

    up, weights = probe_bytes(study)
    sent = f" One that lacks the pretrained weights is first sent their {byte_size(weights)}."
    sent *= study.model.is_backbone
    say(
        f"{study.name}: a {'probe' if study.uses_images else 'linear model'} in one round, so no codec applies. "
        f"Each site sends at most {byte_size(up)} of sums, in {duration(up / speed)}.{sent}"
    )
    say_privacy(study)
    if study.privacy.differential:
        planned = plan_statistics(study, study.privacy.scores == "noised", runs=count_runs(study, sites))
        noises = [noise for name, noise in planned.items() if name.startswith(PROBE)]
        doses = sites / margin_of(study, sites).honest if study.privacy.noise == "shared" else sites
        whole = sum(noise**-2 for noise in noises) ** -0.5
        say(
            f"Its {len(noises)} sums are together one Gaussian release with noise multiplier {whole:.3f}. "
            f"Added up over {sites} sites, they carry {doses**0.5:.2f} times that noise."
        )


def _say_noise(study: "Study", sizes: Sequence[int], sites: int) -> None:
    from fedward.privacy.accounting import epsilon_of
    from fedward.privacy.plan import COUNTS, plan_privacy, plan_statistics
    from fedward.study.subruns import count_runs
    from fedward.text.wording import epsilon

    say_privacy(study)
    runs = count_runs(study, sites)
    statistics = plan_statistics(study, study.privacy.scores == "noised", runs=runs)
    rows, in_training = [], study.privacy.in_training
    for size in sizes if in_training else [1]:
        found = plan_privacy(study, size, statistics, runs)
        noise, rate, steps = found.training
        first = found.epsilon_after(1, statistics.keys() & {COUNTS})
        spent = epsilon(first), epsilon(epsilon_of(found.whole, study.privacy.delta))
        rows.append([f"{size:,}" if in_training else "any", f"{rate:.3g}", f"{steps:,}", f"{noise:.3f}", *spent])
    counted = "Patients" if study.privacy.unit == "patient" else "Cases"
    say_table([f"{counted} at a site", "Sampling rate", "Steps", "Noise multiplier", "ε, one round", "ε, all"], rows)
    say("")


def _bytes_in(flag: str, text: str) -> int:
    from pydantic import TypeAdapter, ValidationError

    from fedward.study.compression import Bytes

    try:
        return int(TypeAdapter(Bytes).validate_python(text))
    except ValidationError:
        raise InputError(f"{flag}: got {text!r}; give an amount such as 200MB, 1.5GB or 10Mbit") from None
