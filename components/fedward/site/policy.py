"""The hospital's own terms, in a file that no job can reach."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, TypeAdapter, ValidationError, field_validator, model_validator

from fedward.errors import InputError
from fedward.settings import Choice, Label, Name, Positive, Section, fold_choice
from fedward.site.hours import Hours
from fedward.study import Study
from fedward.study.attributes import Attribute, attribute_key, outcome_columns
from fedward.study.compression import Bytes
from fedward.study.defaults import VOXEL_PROBE
from fedward.study.loading import explain, invalid
from fedward.study.predictors import stated_predictors
from fedward.study.privacy import UNITS, Delta, ProtectedUnit
from fedward.study.recipe import provisional
from fedward.study.yaml_text import read_yaml
from fedward.text.wording import byte_size
from fedward.wire.causes import Cause

POLICY_FILE = "policy.yaml"
OPEN_POLICY = """\
# This policy is for trying studies on one machine. It lets everything leave, and is not for a real site.
# A site without a policy.yaml needs approval for each study, and has `smallest_cell: 5` and none of the rest.
require_approval: false
smallest_cell: 1
attributes: all
release_own_model: true
allow_exact_scores: true
allow_shared_noise: true
"""


class RefusalError(InputError):
    """The site declines. The server hears the cause alone; the message is for the site's own staff."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def _at_least(least: str) -> AfterValidator:
    """A bare 16 is surely not meant as bytes."""

    def check(size: ByteSize) -> ByteSize:
        if size < TypeAdapter(ByteSize).validate_python(least):
            raise ValueError(f"got {byte_size(size)}; give at least {least}, with its unit")
        return size

    return AfterValidator(check)


class Policy(Section):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    datasets: list[Name] | None = None
    """Those that studies may use. Default: all that are registered."""
    models: list[Choice] | None = None
    """The values of `model.name` that are allowed. Default: all."""
    require_unit: ProtectedUnit | None = None
    """Require differential privacy, for this unit or one that covers more."""
    max_study_epsilon: Positive | None = None
    max_lifetime_epsilon: Positive | None = None
    """For each dataset, over all its studies."""
    max_delta: Delta = 1e-5
    """The greatest δ of a study, and the δ at which a lifetime's ε is stated."""
    require_secure_aggregation: bool = False
    allow_shared_noise: bool = False
    """Take part in studies whose guarantee rests on other sites' adding their share of the noise."""
    allow_exact_scores: bool = False
    """Let a study with differential privacy have exact counts and scores, if it asks for them."""
    require_approval: bool = True
    """Take part only in studies that were approved with `fedward site approve`."""
    smallest_cell: Annotated[int, Field(ge=1, le=10_000)] = 5
    """The fewest patients behind any exact count or score, and behind the difference of two."""
    release_counts: bool = True
    release_metrics: bool = True
    """Scores show how many cases were scored, so none leaves without `release_counts` either."""
    release_own_model: bool = False
    """Let the other sites score the model that this one trains alone, as a baseline."""
    attributes: list[Label] | Literal["all"] = Field(default_factory=list)
    """The columns that studies may name: for a cohort or subgroups, such as sex and age, or as the outcome."""
    max_memory: Annotated[Bytes, _at_least("1GB")] | None = None
    """For all jobs together, such as 16GB. Default: what is free."""
    max_disk: Annotated[Bytes, _at_least("10MB")] | None = None
    """For runs, prepared cases, features and FLARE's files together. Default: what is free."""
    max_threads: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """That compute, in all jobs together. Default: one for each core."""
    max_jobs: Annotated[int, Field(ge=1, le=100)] | None = None
    """At once. They get equal shares of the three limits above. Default: one, if any of those is set."""
    devices: Annotated[list[Annotated[int, Field(ge=0, le=1000)]], Field(min_length=1)] | Literal["cpu"] | None = None
    """The GPUs that jobs may use, as nvidia-smi numbers them."""
    hours: Hours | None = None
    """When the site takes tasks, by its own clock, such as `Mon-Fri 19:00-07:00, Sat-Sun`."""

    @field_validator("devices", mode="wrap")
    @classmethod
    def _explain_devices(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(given.split(",") if isinstance(given, str) and fold_choice(given) != "cpu" else given)
        except ValidationError:
            raise ValueError(f"got {given!r:.80}; give cpu, or the numbers of GPUs, such as [0, 1]") from None

    @field_validator("devices", "hours", mode="before")
    @classmethod
    def _read_no_limit(cls, given: Any) -> Any:
        return None if isinstance(given, str) and fold_choice(given) in ("all", "always") else given

    @field_validator("attributes", mode="before")
    @classmethod
    def _list_a_single_name(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) and fold_choice(given) != "all" else given

    @model_validator(mode="after")
    def _refuse_empty_limits(self) -> Self:
        if (self.max_study_epsilon or self.max_lifetime_epsilon) and not self.require_unit:
            raise ValueError("a greatest epsilon needs require_unit, or a study without privacy would pass it")
        if self.max_memory and self.max_memory // self.shares < 10**9:
            raise ValueError("max_memory leaves each of max_jobs less than the 1GB that a job needs to start")
        return self

    @classmethod
    def read(cls, home: Path) -> Self:
        """No file means the same as an empty one. A file that is in any doubt allows no study."""
        try:
            return cls._find(home / POLICY_FILE)
        except InputError as error:
            raise RefusalError(Cause.POLICY_UNREADABLE, str(error)) from None

    @classmethod
    def _find(cls, path: Path) -> Self:
        named = [file for file in path.parent.glob("*") if file.name.lower().startswith("policy")]
        if path not in named:
            for file in named:
                raise InputError(f"{file} is not read. Name it {POLICY_FILE}, or move it away.")
            return cls()
        return cls.of_file(path)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        if (document := read_yaml(path)) is None:
            return cls()
        if not isinstance(document, dict):
            raise InputError(f"{path} is not a policy: it needs lines such as `require_unit: patient`.")
        for key in (key for key, value in document.items() if value is None):
            raise InputError(f"{path}: {key} has no value. Give it one, or remove the line.")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise invalid(path, explain(error, cls)) from None

    @property
    def units(self) -> tuple[ProtectedUnit, ...]:
        """Those that meet the requirement."""
        return UNITS[UNITS.index(self.require_unit or UNITS[0]) :]

    @property
    def jobs_at_once(self) -> int | None:
        return self.max_jobs or (1 if self.max_memory or self.max_disk or self.max_threads else None)

    @property
    def shares(self) -> int:
        """Into how many the limits are divided."""
        return self.max_jobs or 1

    @property
    def releases_scores(self) -> bool:
        return self.release_metrics and self.release_counts

    def offers(self, dataset: str) -> bool:
        return self.datasets is None or dataset in self.datasets

    def allows(self, attribute: Attribute) -> bool:
        return self.attributes == "all" or attribute.key in map(attribute_key, self.attributes)

    def without_forbidden(self, study: Study) -> Study:
        """Returns the study without the attributes that are not allowed, so that the site does not even read those."""
        stated = zip(study.evaluation.subgroups, study.evaluation.attributes, strict=True)
        subgroups = [entry for entry, attribute in stated if self.allows(attribute)]
        return study.model_copy(update={"evaluation": study.evaluation.model_copy(update={"subgroups": subgroups})})

    def require(self, study: Study) -> None:
        privacy = study.privacy
        if not self.offers(study.dataset):
            raise RefusalError(Cause.DATASET_FORBIDDEN, f"The policy's datasets do not include {study.dataset}.")
        selecting = [one.name for one in study.criteria if not one.is_of_label(study.target)]
        for cause, use, names in (
            (Cause.OUTCOME_FORBIDDEN, "The study predicts", outcome_columns(study.target).values()),
            (Cause.COHORT_FORBIDDEN, "The study's cohort goes by", selecting),
            (Cause.PREDICTOR_FORBIDDEN, "The model takes", [one.name for one in stated_predictors(study.predictors)]),
        ):
            if them := " and ".join(name for name in names if not self.allows(Attribute(name))):
                raise RefusalError(cause, f"{use} {them}. To allow that, add {them} to `attributes` in {POLICY_FILE}.")
        if self.models is not None:
            # Whether the recipe fits a probe beside its network is known only once the study is planned.
            used = [provisional(study).model.name, *[VOXEL_PROBE] * study.weighs_probe]
            if name := next((name for name in used if name not in self.models), None):
                raise RefusalError(Cause.MODEL_FORBIDDEN, f"The policy's models do not include {name}.")
        if self.require_unit and privacy.unit not in self.units:
            message = f"The study's privacy.unit is {privacy.unit}, and the policy requires {' or '.join(self.units)}."
            raise RefusalError(Cause.PRIVACY_REQUIRED, message)
        epsilon = privacy.epsilon or 0
        if self.require_unit and (epsilon > (self.max_study_epsilon or epsilon) or privacy.delta > self.max_delta):
            message = (
                f"The study's δ is {privacy.delta:g}, and the policy's max_delta is {self.max_delta:g}."
                if privacy.delta > self.max_delta
                else f"The study's ε is {epsilon:g}, and the policy's max_study_epsilon is {self.max_study_epsilon:g}."
            )
            raise RefusalError(Cause.EPSILON_TOO_GREAT, message)
        if privacy.noise == "shared" and not self.allow_shared_noise:
            message = (
                "The study's privacy.noise is shared, which trusts other sites. It needs allow_shared_noise: true."
            )
            raise RefusalError(Cause.SHARED_NOISE_FORBIDDEN, message)
        # A recipe's probe is judged once it is planned, since the plan may hide its sums.
        # The probe for segmentation can send a mean of gradients, which holds no count.
        of_features = study.model.from_probe and not study.target.dense
        bare_sums = of_features and not (privacy.differential or privacy.secure_aggregation)
        if bare_sums and not (self.release_counts or study.evaluation.runs or study.open_keys):
            raise RefusalError(Cause.SUMS_FORBIDDEN, "A probe's sums hold counts, and release_counts is false.")
        if self.require_secure_aggregation and not privacy.secure_aggregation:
            raise RefusalError(Cause.SECURE_AGGREGATION_REQUIRED, "The policy requires privacy.secure_aggregation.")
