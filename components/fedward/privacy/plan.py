"""How one site shares out a study's ε among its releases. It is fixed before the site releases anything."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fedward.privacy.accounting import Steps, calibrate, epsilon_of
from fedward.probe.private import STAGE_SHARES
from fedward.study import Study
from fedward.study.exploring import has_numbers
from fedward.study.privacy import Privacy
from fedward.study.probe_rules import count_steps

COUNTS, PROFILE, TEST, LAST_VALIDATION = "counts", "profile", "test", "validation"
FINGERPRINT, PROBE, QUARTILES, SUBGROUPS = "fingerprint", "probe", "quartiles", "subgroups"
THRESHOLDS, FLOW = "thresholds", "flow"
_ONCE = (PROFILE, QUARTILES, FINGERPRINT, SUBGROUPS, THRESHOLDS, FLOW)
"""A run releases these once. Each of its folds and baselines releases the others again."""

# Shares of the square of Gaussian DP's μ, which is what adds up over releases. Training gets the rest.
_SHARES = {
    COUNTS: 0.01,
    FLOW: 0.01,
    PROFILE: 0.02,
    QUARTILES: 0.01,
    FINGERPRINT: 0.1,
    LAST_VALIDATION: 0.04,
    TEST: 0.15,
    SUBGROUPS: 0.1,
    THRESHOLDS: 0.03,
}
_SIZE_ALONE = 0.02
"""For the fingerprint of images with classes or findings, from which a run takes little more than their size."""
_PROBE_BEFORE_TUNING = 0.5
"""Of the rest, where DP-SGD goes on from the probe's head."""
_VALIDATED_AFTER = (0.5, 0.75)
"""Shares of the rounds. A score in every round would drown in its noise."""


@dataclass(frozen=True)
class PrivacyPlan:
    privacy: Privacy
    release: Steps
    """What one update spends."""
    releases: int
    """The most updates that a site makes, under any schedule."""
    expected_batch: float
    statistics: Mapping[str, float] = field(default_factory=dict)
    """The noise of each statistic that the site may release, once, beside its updates."""
    runs: int = 1
    """The run with its folds and baselines. All take the same steps with the same noise, so they compose exactly."""

    @property
    def training(self) -> Steps:
        return self.release._replace(number=self.release.number * self.releases)

    @property
    def whole(self) -> tuple[Steps, ...]:
        return self.training._replace(number=self.training.number * self.runs), *all_steps(self.statistics, self.runs)

    @property
    def deviation(self) -> float:
        """Of the noise on each coordinate. Two datasets can give a site's clipped update opposite directions."""
        return self.release.noise * self.privacy.clip * (2 if self.privacy.unit == "site" else 1)

    def epsilon_after(self, releases: int, statistics: Collection[str] = ()) -> float:
        updates = self.release._replace(number=releases * self.release.number)
        return epsilon_of([updates, *as_steps([self.statistics[name] for name in statistics])], self.privacy.delta)


def as_steps(noises: Collection[float]) -> tuple[Steps, ...]:
    return tuple(Steps(noise, 1.0, 1) for noise in sorted(noises))


def all_steps(statistics: Mapping[str, float], runs: int) -> tuple[Steps, ...]:
    return tuple(sorted(Steps(noise, 1.0, 1 if name in _ONCE else runs) for name, noise in statistics.items()))


def plan_privacy(
    study: Study, units: float = 1, statistics: Mapping[str, float] | None = None, runs: int = 1
) -> PrivacyPlan:
    """`units` is about how many images or patients the site trains on. The unit `site` does not depend on it."""
    privacy, training, statistics = study.privacy, study.training, statistics or {}
    assert privacy.epsilon
    per_epoch = math.ceil(units / training.batch_size) if privacy.in_training else 1
    steps = (training.local_steps or per_epoch * training.local_epochs) if privacy.in_training else 1
    others = all_steps(statistics, runs)
    noise = calibrate(privacy.epsilon, privacy.delta, 1 / per_epoch, steps * training.rounds * runs, others)
    return PrivacyPlan(
        privacy, Steps(noise, 1 / per_epoch, steps), training.rounds, units / per_epoch, statistics, runs
    )


def plan_statistics(study: Study, noised: bool, trains: bool = True, runs: int = 1) -> dict[str, float]:
    """Returns the noise of each statistic. What steers the model is noised even where scores are exact."""
    privacy, probe_only = study.privacy, study.strategy.probe_only
    assert privacy.epsilon
    # Noise that hid a whole site would leave nothing of a count.
    if not privacy.in_training:
        return {}
    shares = {COUNTS: _SHARES[COUNTS]} if noised or trains else {}
    if noised and study.exclusions:
        shares[FLOW] = _SHARES[FLOW]
    if noised:
        shares |= {name: _SHARES[name] for name in (PROFILE, *[QUARTILES] * has_numbers(study))}
    if trains and study.readiness != "only":
        shares[FINGERPRINT] = _SHARES[FINGERPRINT] if study.target.dense or study.target.scale_key else _SIZE_ALONE
        shares |= {THRESHOLDS: _SHARES[THRESHOLDS]} if study.target.stores_thresholds else {}
    if noised and study.evaluation.subgroups:
        shares[SUBGROUPS] = _SHARES[SUBGROUPS]
    if noised and trains:
        names = [*validation_rounds(study), LAST_VALIDATION] if study.training.select == "best" else []
        shares |= {name: _SHARES[LAST_VALIDATION] / len(names) for name in names} | {TEST: _SHARES[TEST]}
    elif noised:
        models, rest = len(study.evaluation.runs) or 1, 1 - sum(shares.values())
        shares |= {name_of_test(model): rest / models for model in range(models)}
    if trains and study.model.from_probe and study.readiness != "only":
        rest = (1 - sum(shares.values())) * (1 if probe_only else _PROBE_BEFORE_TUNING)
        stages = [1 / count_steps(study)] * count_steps(study) if study.target.dense else STAGE_SHARES
        shares |= {name_of_stage(stage): rest * share for stage, share in enumerate(stages)}
    whole = calibrate(privacy.epsilon, privacy.delta, 1, 1)
    return {name: whole / math.sqrt(share if name in _ONCE else share / runs) for name, share in shares.items()}


def validation_rounds(study: Study) -> dict[str, int]:
    """The rounds before the last after which a site sends a noised validation score, by the release's name."""
    numbers = sorted({math.ceil(share * study.training.rounds) for share in _VALIDATED_AFTER} - {study.training.rounds})
    # The probe's head is a model too, which fine-tuning must beat.
    of_probe = [0] * (study.model.from_probe and not study.strategy.probe_only)
    return {f"validation-{number}": number for number in (*of_probe, *numbers)}


def name_of_stage(stage: int) -> str:
    return f"{PROBE}-{stage}"


def name_of_test(model: int) -> str:
    return f"{TEST}-{model + 1}" if model else TEST
