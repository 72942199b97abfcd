"""The study file: everything that a study lead decides, and nothing that belongs to a site."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from fedward.settings import Label, Name, Section, as_list, fold_choice
from fedward.study.browsers import Browsers
from fedward.study.cohort import OUTLINED, Cohort, Criterion
from fedward.study.compression import Compression, noisy_link_defaults
from fedward.study.defaults import LINEAR, VOXEL_PROBE, backbone_defaults, voxel_probe_defaults
from fedward.study.evaluation import Evaluation
from fedward.study.image import Augment, Image, Prediction, Window, axis_names
from fedward.study.predictors import Predictors
from fedward.study.privacy import Privacy
from fedward.study.splits import Holdout, Simulation
from fedward.study.strategy import Strategy
from fedward.study.training import Model, Training
from fedward.targets import TARGETS, LabelTarget, Target
from fedward.targets.outcome import Outcome
from fedward.text.wording import Metric

MAX_CLASSES = 256
MAX_REGIONS = 64


def _with_defaults(given: Any, defaults: Any) -> Any:
    """At any depth, stating one key of a section keeps the defaults of the others."""
    if not isinstance(defaults, dict) or not isinstance(given, dict | None):
        return given
    stated = given or {}
    return stated | {key: _with_defaults(stated[key], own) if key in stated else own for key, own in defaults.items()}


def _without_image(given: dict[str, Any]) -> dict[str, Any]:
    """`image: none` stands for the linear model, which is fitted from sums and leaves a recipe nothing to choose."""
    model = own if isinstance(own := given.get("model"), dict) else {}
    stated = isinstance(image := given.get("image"), str) and fold_choice(image) == "none"
    name = fold_choice(str(model.get("name", LINEAR if stated else "")))
    if stated and name != LINEAR:
        raise ValueError(f"image: with none there is nothing for {name} to see, so leave out model.name")
    if name != LINEAR:
        return given
    rest = {key: value for key, value in given.items() if key != "image" or not stated} | {"recipe": "none"}
    return _with_defaults(rest, {"model": {"name": LINEAR}, "strategy": {"name": "probe"}})


MaskValue = Annotated[int, Field(ge=1, le=65_535)]
MaskValues = Annotated[
    list[MaskValue],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=MaskValue | list[MaskValue]),
]


PLANNED_KEYS = (
    "regions_may_be_missing",
    *(f"image.{key}" for key in ("dimensions", "size", "colour", "spacing", "intensity", "window")),
    *(f"model.{key}" for key in ("name", "channels", "norm", "deep_supervision", "priors")),
    *(f"training.{key}" for key in ("rounds", "local_epochs", "local_steps", "batch_size", "optimizer", "lr", "loss")),
    *(f"augment.{key}" for key in Augment.model_fields),
    *(f"prediction.{key}" for key in Prediction.model_fields),
    "compression.uplink",
    "compression.downlink",
    "privacy.secure_aggregation",
)
"""What `recipe: auto` chooses, unless the study states it."""
_PLANNED_FOR_PROBES = (
    "strategy.name",
    "training.select",
    *(f"model.{key}" for key in ("pretrained", "from_probe", "blocks", "lora")),
)
PLANNED_FOR_MASKS = ("strategy.name", "training.select", "model.from_probe")


def holder_of(document: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The table that holds a dotted key, and the key's name in it. An absent section gives an empty table."""
    section, _, name = key.rpartition(".")
    holder = document.get(section) if section else document
    # An `outcome` that is only a column's name states none of its other keys.
    return dict(holder) if isinstance(holder, Section) else holder if isinstance(holder, dict) else {}, name


@dataclass(frozen=True)
class StatedKeys:
    """Two studies that mean the same are equal, whichever keys their authors stated."""

    keys: tuple[str, ...] = field(default=(), compare=False)


class Study(Section):
    """A federated study."""

    format: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of this file's format."""
    name: Name
    task: Annotated[str, Field(json_schema_extra=lambda schema: schema.update(enum=list(TARGETS)))]
    dataset: Name
    """The name under which each site has registered its data."""
    recipe: Literal["none", "auto"] = "none"
    """`auto` chooses the image, model and training keys that are not stated. Default: auto without a `model`."""
    description: Annotated[str, Field(max_length=2000)] = ""
    """Shown in the report."""
    intended_use: Annotated[str, Field(max_length=2000)] = ""
    """For the model card: on whom, by whom and for what the model is meant to be used. Default: the description."""
    outcome: Outcome = Outcome()
    """The column to predict, or {time: COLUMN, event: COLUMN}. Default: the dataset's own labels."""
    cohort: Cohort = Field(default_factory=dict)
    """Whom to include, by columns or by `label`, as in {age: {min: 18}, view position: [PA]}. Default: all cases."""
    predictors: Predictors = Field(default_factory=list)
    """Columns that the model takes beside the image, as in [age, sex], or all. With `image: none`, only those."""
    classes: Annotated[list[Label], Field(min_length=1, max_length=MAX_CLASSES)] | None = None
    """The classes, findings or grades, in order. Default: all that the sites' data has."""
    regions: Annotated[dict[Label, MaskValues], Field(min_length=1, max_length=MAX_REGIONS)] | None = None
    """The mask values of each region to segment or to crop to; regions may overlap. Default: those of the data."""
    regions_may_be_missing: bool | list[Label] = False
    """Segmentation: a mask without such a region leaves it undrawn, so it counts in neither loss nor score."""
    per_patient: bool | None = None
    """Give one answer for each patient, from all their images. Default: only with strategy.sbelm, where it can."""
    readiness: Literal["none", "first", "only"] = "none"
    """Explore the sites' data as `fedward explore` does, before training or instead of it."""
    image: Image = Image()
    model: Model = Model()
    training: Training = Training()
    augment: Augment = Augment()
    prediction: Prediction = Prediction()
    holdout: Holdout = Holdout()
    evaluation: Evaluation = Evaluation()
    strategy: Strategy = Strategy()
    compression: Compression = Compression()
    privacy: Privacy = Privacy()
    browsers: Browsers = Browsers()
    simulation: Simulation = Simulation()
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    _stated: StatedKeys = PrivateAttr(default=StatedKeys())
    _open: tuple[str, ...] = PrivateAttr(default=())

    @model_validator(mode="before")
    @classmethod
    def _fill_task_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("task"), str):
            return given
        # A heading whose keys are all commented out reads as null.
        filled = {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}
        if not (target := TARGETS.get(fold_choice(given["task"]))):
            return filled
        filled = _without_image(filled)
        try:
            dimensions = Image.model_validate({"dimensions": filled["image"]["dimensions"]}).dimensions
        except (TypeError, KeyError, ValueError):
            dimensions = None
        dimensions = dimensions or target.dimensions
        model, strategy, evaluation = (
            own if isinstance(own := filled.get(key), dict) else {} for key in ("model", "strategy", "evaluation")
        )
        probe_only = fold_choice(str(strategy.get("name"))) == "probe"
        # No fixed network suits all data. Finished models and browsers bring their own.
        sized = target.dense and (probe_only or fold_choice(str(model.get("name"))) == VOXEL_PROBE)
        # Whether the probe is fitted beside a network says nothing of that network.
        designed = filled.get("model") and not (target.dense and model.keys() == {"from_probe"})
        if not (((designed or probe_only) and not sized) or evaluation.get("runs") or filled.get("browsers")):
            filled = {"recipe": "auto"} | filled
        of_probes = backbone_defaults if target.has_probe else voxel_probe_defaults
        filled = _with_defaults(filled, of_probes(model, probe_only, dimensions))
        return _with_defaults(filled, target.defaults(dimensions))

    @model_validator(mode="before")
    @classmethod
    def _fill_privacy_defaults(cls, given: Any) -> Any:
        try:
            privacy = Privacy.model_validate(given["privacy"])
        except (TypeError, KeyError, ValueError):
            return given
        defaults: dict[str, dict[str, Any]] = {}
        if privacy.differential:
            stated = "scores" in privacy.model_fields_set and privacy.scores == "exact"
            defaults |= {"training": {"select": "last"}} if stated else {"privacy": {"scores": "noised"}}
            if links := noisy_link_defaults(given.get("compression")):
                given = _with_defaults(given, {"compression": links})
        if privacy.in_training:
            defaults["holdout"] = {"method": "independent"}
        if privacy.secure_aggregation:
            defaults["compression"] = {"uplink": {"codec": "linear"}}
        return _with_defaults(given, defaults)

    @model_validator(mode="wrap")
    @classmethod
    def _note_open_keys(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """It is defined after the other validators, and so sees the document before they fill it."""
        study = validate(given)
        if isinstance(given, dict):
            places = {key: holder_of(given, key) for key in study.planned_keys}
            study._open = tuple(key for key, (holder, name) in places.items() if name not in holder)
        return study

    @model_serializer(mode="wrap")
    def _leave_out_open_keys(self, serialize: Callable[[Self], dict[str, Any]]):  # type: ignore[no-untyped-def]
        """Written with their defaults, they would read as the author's choices. A return type would hide the schema."""
        document = serialize(self)
        for holder, name in (holder_of(document, key) for key in self._open):
            holder.pop(name, None)
        return document

    @field_validator("task")
    @classmethod
    def _refuse_unknown_task(cls, task: str) -> str:
        if fold_choice(task) not in TARGETS:
            raise ValueError(f"got {task!r:.80}; it should be one of {', '.join(TARGETS)}")
        return fold_choice(task)

    @field_validator("classes", "regions")
    @classmethod
    def _refuse_repeats(cls, names: Any) -> Any:
        folded = [name.casefold() for name in names or ()]
        if repeated := next((name for name in folded if folded.count(name) > 1), None):
            raise ValueError(f"{repeated!r} is listed twice")
        return names

    @field_validator("classes")
    @classmethod
    def _drop_excluded_classes(cls, classes: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if not (classes and {"task", "outcome", "cohort"} <= info.data.keys()):
            return classes
        target = type(TARGETS[info.data["task"]])(info.data["outcome"])
        criteria = [Criterion.of(*pair) for pair in info.data["cohort"].items()]
        if not (kept := [name for name in classes if not any(one.excludes_class(name, target) for one in criteria)]):
            raise ValueError("the cohort excludes all of them")
        return kept

    @classmethod
    def from_stored(cls, document: Mapping[str, Any]) -> Self:
        """Reads a study that was stored with every default. The first release had only exact scores, and no key."""
        return cls.model_validate({**document, "privacy": {"scores": "exact", **document.get("privacy", {})}})

    def in_dimensions(self, dimensions: int) -> Self:
        """For pictures or for volumes, where the study leaves that to its recipe."""
        if "image.dimensions" not in self._open:
            return self
        document = self.model_dump(mode="json")
        return self.model_validate(document | {"image": document["image"] | {"dimensions": dimensions}})

    def closed(self) -> Self:
        """The same study, in which the keys that are still open keep their defaults."""
        copy = self.model_copy()
        copy._open = ()
        return copy

    @property
    def measured_keys(self) -> tuple[str, ...]:
        """Those that no default can suit. With or without a recipe, a run takes them from the sites' data."""
        return () if self.evaluation.runs or self.model.is_voxel_probe else self.target.measured_keys(self.dimensions)

    @property
    def awaits_scale(self) -> bool:
        """Whether the plan has yet to find how large the outcome's numbers are."""
        return self.target.scale_key in self._open

    @property
    def planned_keys(self) -> tuple[str, ...]:
        """Those that a run's plan chooses, unless the study states them."""
        by_recipe = (*PLANNED_KEYS, *(_PLANNED_FOR_PROBES if self.target.has_probe else PLANNED_FOR_MASKS))
        return tuple(dict.fromkeys((*(by_recipe if self.recipe == "auto" else ()), *self.measured_keys)))

    @property
    def open_keys(self) -> tuple[str, ...]:
        """Those that the plan has yet to choose. Until then they hold their defaults, which mean nothing."""
        return self._open

    @property
    def awaits_recipe(self) -> bool:
        """Whether `recipe: auto` has keys left to choose."""
        return self.recipe == "auto" and bool(self._open)

    @property
    def stated(self) -> tuple[str, ...]:
        """The dotted keys that the author wrote. Empty where that is not known; see `fedward.study.written`."""
        return self._stated.keys

    @property
    def criteria(self) -> list[Criterion]:
        """Those of the cohort, in the order in which they apply."""
        return [Criterion.of(name, stated) for name, stated in self.cohort.items()]

    @property
    def exclusions(self) -> list[Criterion]:
        """All by which the study selects its cases, apart from their having an outcome. A crop needs a region."""
        return self.criteria + [OUTLINED] * (self.image.crop == "mask")

    @property
    def has_subruns(self) -> bool:
        """Whether folds or baselines are trained beside its own model."""
        return bool(self.holdout.folds or self.evaluation.baselines) and self.readiness != "only"

    @property
    def scores_patients(self) -> bool | None:
        """What either spelling of `per_patient` states. A run's decision is in its `ModelSpec`."""
        return self.strategy.per_patient if self.per_patient is None else self.per_patient

    @property
    def may_score_patients(self) -> bool:
        """Whether the sites' data decides it: FedCMC scores patients if each has one class."""
        return self.scores_patients is None and self.strategy.sbelm

    @property
    def pools_features(self) -> bool:
        """Whether the head is fitted to each patient's mean features. One that goes on to train sees single images."""
        return bool(self.scores_patients) and self.strategy.probe_only

    @property
    def weighs_probe(self) -> bool:
        """Whether the probe for segmentation is fitted beside the network, for validation to choose between them."""
        return self.target.dense and self.model.from_probe and not (self.strategy.probe_only or self.evaluation.runs)

    @property
    def uses_images(self) -> bool:
        return self.model.name != LINEAR

    @property
    def target(self) -> Target:
        return type(TARGETS[self.task])(self.outcome)

    @property
    def label_target(self) -> LabelTarget:
        """Is the target, for code that only a study without masks reaches."""
        target = self.target
        assert isinstance(target, LabelTarget)
        return target

    @property
    def dimensions(self) -> int:
        return self.image.dimensions or self.target.dimensions

    @property
    def metrics(self) -> dict[str, Metric]:
        """The target's, with this study's unit in the names of distances."""
        unit = "mm" if self.dimensions == 3 else "pixels"
        units = {key: unit for key, metric in self.target.metrics.items() if metric.distance}
        units["nsd"] = f"{self.evaluation.nsd_tolerance:g} {unit}"
        return {
            key: metric._replace(name=f"{metric.name} ({units[key]})") if key in units else metric
            for key, metric in self.target.metrics.items()
        }

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(self.image.window or ())

    @property
    def shape(self) -> tuple[int, ...]:
        """The network's input, without batch and channels."""
        return tuple(self.image.size * self.dimensions if len(self.image.size) == 1 else self.image.size)

    @property
    def in_patches(self) -> bool:
        """Whether the network sees patches of a volume. Otherwise each image is brought to `image.size` whole."""
        return self.target.dense and self.dimensions == 3 and not self.model.is_voxel_probe

    @property
    def keeps_spacing(self) -> bool:
        """Whether a volume reaches `image.size` by being cropped or padded, and not by being stretched."""
        return bool(self.image.spacing) and not self.model.is_voxel_probe

    @property
    def crop_values(self) -> list[int]:
        """The mask values that `image.crop` goes by. With none, it goes by all."""
        return sorted({value for values in (self.regions or {}).values() for value in values})

    @property
    def slice_axis(self) -> int | None:
        """The axis across which a 2D network is given a volume's slices."""
        return self.shape.index(1) if 1 in self.shape else None

    @property
    def flipped(self) -> tuple[int, ...]:
        """The axes that training mirrors."""
        flip = self.augment.flip
        return self.axes(flip if isinstance(flip, list) else axis_names(self.dimensions) * flip)

    def axes(self, names: Iterable[str]) -> tuple[int, ...]:
        """Counted from the end, so that they fit an image with channels and a mask without."""
        wanted = set(names)
        return tuple(n for n, name in enumerate(axis_names(self.dimensions), -self.dimensions) if name in wanted)
