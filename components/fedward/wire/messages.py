"""Everything that the server and a site say to each other. A field that is not here cannot leave a site."""

import zlib
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import Field

from fedward.compression.downlink import ModelTransfer
from fedward.compression.entropy import Integers, decode_integers, encode_integers
from fedward.compression.projection import Directions
from fedward.compression.wire import pack, unpacker
from fedward.errors import PayloadError
from fedward.machine.resources import Machine
from fedward.metrics.fingerprint import Fingerprint
from fedward.metrics.values import Contrast, Design
from fedward.privacy.secure_sum.protocol import Advert
from fedward.probe.foreign import MOST_DIRECTIONS
from fedward.probe.head import pack_floats, unpack_floats
from fedward.probe.queries import SumKind
from fedward.settings import Name, RunId
from fedward.strategies.fedbuff import MOST_REPEATS
from fedward.study.model_spec import ModelSpec
from fedward.study.predictors import Predictor
from fedward.study.privacy import ProtectedUnit
from fedward.study.probe_rules import MOST_SUMS
from fedward.wire.causes import Cause
from fedward.wire.data_warnings import DataWarning
from fedward.wire.update import Array

WIRE_FORMAT = 2
MESSAGE_KEY = "fedward"
"""Where a FLARE Shareable holds the message."""
HANDLER_KEY = "fedward.desk"
"""Where the executor leaves the site's task handler, in FLARE's context, for the outbound filters."""
ROWS_COMMAND = "fedward.rows"
MAKE_WAY_COMMAND = "fedward.make_way"
DROP_COMMAND = "fedward.drop"
DISK_COMMAND = "fedward_disk"
JOB_RESULTS = "fedward"
"""The folder, in a job's download, that holds the ledger and the model."""

TRAIN, OTHER_TASKS = "train", "evaluate"
"""FLARE knows the tasks by these two names. A job's filters apply to the first."""
FEATURE_PARTS = 20

Natural = Annotated[int, Field(ge=0, lt=2**31)]
Unit = Annotated[float, Field(ge=0, le=1)]


Label = Annotated[tuple[Annotated[str, Field(max_length=200)], ...], Field(max_length=3)]
"""Says which patients a sum is over, such as ("test",) or ("test", "sex", "female")."""
WITHOUT_OUTCOME: Label = ("without_outcome",)
PATIENTS: Label = ("patients",)
"""The name of a part follows it."""
ASSESSED: Label = ("assessed",)
INCLUDED: Label = ("included",)
EXCLUDED: Label = ("excluded",)
"""The name of the criterion follows it."""
Members = tuple[Annotated[int, Field(ge=0, le=1)], ...]
"""Under secure aggregation, this marks each place in the cohort that is in the sum."""


class Total(NamedTuple):
    """The answer to a query, for one group of patients."""

    label: Label
    values: Integers | bytes
    """Bytes are single-precision numbers, or integers that are masked for a secure sum."""
    noise: Annotated[float, Field(ge=0)] = 0.0
    """The deviation of what the site added to each value."""
    design: Design | None = None


class Spending(NamedTuple):
    epsilon: Annotated[float, Field(ge=0)]
    """This is what the run has spent so far."""
    noise: Annotated[float, Field(gt=0)]


class Protection(NamedTuple):
    """See `fedward.storage.ledger.Protected`."""

    unit: ProtectedUnit | None
    noised: bool
    smallest_cell: Natural
    spending: Spending | None


class SimulatedSplit(NamedTuple):
    """How a simulated site's cases were drawn from one dataset."""

    split: Literal["iid", "dirichlet", "natural", "pooled"]
    sites: Natural
    alpha: Annotated[float, Field(gt=0)]
    seed: Annotated[int, Field(ge=0)]


# Tasks that set a run up. None tells anything of single cases.


class Describe(NamedTuple):
    run: RunId


class Described(NamedTuple):
    offer: ModelSpec | None
    """A site that only evaluates offers nothing."""
    machine: Machine | None = None
    """Only a recipe is told it."""
    unusable_gpu: bool = False
    simulated: SimulatedSplit | None = None
    forbidden_attributes: tuple[int, ...] = ()
    """The places of those among the study's subgroups that the site's policy does not allow."""


class NameSites(NamedTuple):
    """Names the sites of the run's folds and baselines, once and for all."""

    run: RunId
    sites: Annotated[tuple[Name, ...], Field(min_length=1, max_length=10_000)]


class InSubrun(NamedTuple):
    """Wraps a task of a fold or a baseline. The reply has no such wrapping."""

    run: RunId
    name: Annotated[str, Field(max_length=100)]
    task: bytes


class Plan(NamedTuple):
    """Holds all that the plan's rules take. Each site applies them itself, so the server cannot dictate a study."""

    run: RunId
    spec: ModelSpec
    fingerprint: Fingerprint
    machines: Annotated[tuple[Machine, ...], Field(max_length=10_000)]
    """For `recipe: auto`, there is one for each site that trains."""
    study_hash: str = ""
    """The site's plan must have this hash, which is that of the server's."""


class OfferWeights(NamedTuple):
    """Names the pretrained weights, which a site keeps by this hash for later studies."""

    run: RunId
    sha256: Annotated[bytes, Field(min_length=32, max_length=32)]
    files: Annotated[tuple[bytes, ...], Field(max_length=3)] = ()
    """Only a site that lacks them is sent them."""
    spec: ModelSpec | None = None
    """With this, they are the weights for `CompareImages`, and not those of the study's model."""


class Extract(NamedTuple):
    """Computes the features of one of `FEATURE_PARTS` equal parts of the cases, so that progress shows no count."""

    run: RunId
    spec: ModelSpec
    part: Annotated[int, Field(ge=0, lt=FEATURE_PARTS)]


class Setup(NamedTuple):
    run: RunId
    spec: ModelSpec
    digest: bytes
    """This covers every tensor of the first model, frozen ones too."""
    first_model: bytes = b""
    """Only a site that could not rebuild it is sent it."""
    head: bytes = b""
    """The first model starts with this head, if a probe found one."""


class KeepThresholds(NamedTuple):
    """Gives the site's finished model the log-odds from which it calls each finding."""

    run: RunId
    thresholds: tuple[float | None, ...]


class KeepLimit(NamedTuple):
    """Gives the site's model the distance beyond which an image is foreign; see `fedward.probe.foreign`."""

    run: RunId
    limit: Annotated[float, Field(gt=0)]


# Queries. Each is answered by sums over patients, which pass `fedward.site.gate`.


class Count(NamedTuple):
    """Counts the cases in each part."""

    run: RunId
    spec: ModelSpec


class CountCohort(NamedTuple):
    """Counts the cases that each criterion of the study's cohort excludes, and those that are left."""

    run: RunId


class Profile(NamedTuple):
    """Asks for the counts and histograms of Table 1 and, where the study explores, for those of scanners and images."""

    run: RunId
    spec: ModelSpec


class CompareImages(NamedTuple):
    """Computes the features of a part of the training cases. After the last part, it asks for their sums."""

    run: RunId
    spec: ModelSpec
    part: Annotated[int, Field(ge=0, le=FEATURE_PARTS)]


class Measure(NamedTuple):
    """Asks for the fingerprint of the training cases."""

    run: RunId
    spec: ModelSpec
    members: Members = ()


class SumPredictors(NamedTuple):
    """Asks for the training cases' predictors, in the spec's units: first their magnitudes, and then their moments."""

    run: RunId
    spec: ModelSpec
    stage: Annotated[int, Field(ge=0, le=1)]
    members: Members = ()


class SumFeatures(NamedTuple):
    """Asks for one of the probe's sums over the training cases."""

    run: RunId
    spec: ModelSpec
    weights: bytes
    """This is the hash of the pretrained weights."""
    stage: Annotated[int, Field(ge=0, lt=MOST_SUMS)] = 0
    kind: SumKind = "exact"
    parameters: bytes = b""
    members: Members = ()


class Evaluate(NamedTuple):
    """Scores a version of the run's model."""

    run: RunId
    model: ModelTransfer
    keep: Natural
    accepted: Natural
    final: bool
    """The final model is scored on the test cases, and any other on the validation cases."""
    largest_component: tuple[Natural, ...] = ()
    """These regions keep only their largest part, where the study leaves the choice to validation."""
    probe: bytes = b""
    """The stages of a probe that was fitted beside the network, and is scored in its place."""


class ScoreHeads(NamedTuple):
    """Scores candidates for the probe's head on the validation cases."""

    run: RunId
    spec: ModelSpec
    heads: Annotated[int, Field(ge=1, le=1024)]
    variants: Annotated[int, Field(ge=1, le=16)]
    candidates: bytes
    histograms: bool


class CountDistances(NamedTuple):
    """Asks how far the validation cases' features lie from those of all sites' training cases."""

    run: RunId
    spec: ModelSpec
    directions: Annotated[int, Field(ge=0, le=MOST_DIRECTIONS)]
    familiar: bytes
    """These are the mean and the directions."""


class ScoreOtherModel(NamedTuple):
    """Scores on the test cases the model that another site trained alone."""

    run: RunId
    model: bytes


class FinishedModel(NamedTuple):
    run: RunId
    study: str
    """This is the study that trained it, as JSON."""
    channels: tuple[str, ...]
    tensors: bytes
    """They are in the safetensors format."""
    personalised: bool
    """A site that made a model of its own in that run scores that one."""
    thresholds: tuple[float | None, ...] = ()
    """There is one for each class or finding, in log-odds."""
    predictors: tuple[Predictor, ...] = ()


class ScoreFinishedModels(NamedTuple):
    """Scores models at a site that trains none of them. With two, the site also compares them."""

    run: RunId
    spec: ModelSpec
    models: Annotated[tuple[FinishedModel, ...], Field(min_length=1, max_length=2)]


class Answered(NamedTuple):
    """The reply to a query, and to a task that sets the run up. What the site withholds is absent."""

    totals: Annotated[tuple[Total, ...], Field(max_length=20_000)] = ()
    ready: bool = True
    """False asks for the pretrained weights or the first model, or says that the data fails its check."""
    protection: Protection | None = None
    data_warnings: tuple[DataWarning, ...] = ()
    contrasts: tuple[Contrast, ...] = ()
    paired_errors: tuple[tuple[str, str, Annotated[float, Field(ge=0)]], ...] = ()
    """Each is a baseline, a metric, and the standard error of this model's score less that one's."""
    own_model: bytes = b""
    """This is the model of the baseline `local`, where the site's policy lets it leave."""


# Training.


class GridTerms(NamedTuple):
    """How the sites turn their updates into integers, under secure aggregation."""

    weights: tuple[Natural, ...]
    """For each place in the cohort; zero for a site that is out of this round."""
    ranges: tuple[Annotated[float, Field(gt=0)], ...]
    """For each tensor, the greatest value that the grid holds."""
    directions: Directions | None = None


class Train(NamedTuple):
    run: RunId
    model: ModelTransfer
    keep: Natural
    """The best version so far, which the site should hold on to."""
    accepted: Natural
    """The id of this site's last update that the server used."""
    update_id: Natural
    round: Natural
    allowance: Natural
    """Bytes for the update's payload."""
    weight: Unit
    """The weight of that last update."""
    grid_terms: GridTerms | None = None
    repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS)] = 1
    """Times the study's epochs. Under differential privacy the site keeps to its own plan."""


class Trained(NamedTuple):
    payload: bytes
    buffers: bytes
    loss: float | None
    """None where it would be one patient's, or is withheld."""
    validation: Total | None
    """The statistics of the model that the site received."""
    quality: Unit | None
    """The validation score of the model that it trained."""
    error_without: Unit | None = None
    """FedCE: the validation error of the shared model less this site's part."""
    spending: Spending | None = None


# The steps of secure aggregation around `Train`, in order; see `fedward.privacy.secure_sum.protocol`.


class Identify(NamedTuple):
    run: RunId


class Identified(NamedTuple):
    certificate: Annotated[bytes, Field(max_length=8192)]


class Advertise(NamedTuple):
    run: RunId
    update_id: Natural
    cohort: tuple[bytes, ...]
    """The sites' certificates, until this site has them."""


class Advertised(NamedTuple):
    advert: Advert


class Share(NamedTuple):
    run: RunId
    update_id: Natural
    adverts: tuple[Advert | None, ...]


class Shared(NamedTuple):
    boxes: tuple[bytes, ...]


class Refine(NamedTuple):
    """Takes the place of `Train` in a round's second sum, whose sites and weights are those of the first."""

    run: RunId
    update_id: Natural
    ranges: tuple[Annotated[float, Field(gt=0)], ...]
    directions: Directions


class Refined(NamedTuple):
    payload: bytes
    """More of the update that the site has already released."""


class Confirm(NamedTuple):
    run: RunId
    update_id: Natural
    survivors: tuple[Natural, ...]


class Confirmed(NamedTuple):
    signature: bytes


class Unmask(NamedTuple):
    run: RunId
    update_id: Natural
    boxes: tuple[bytes, ...]
    signatures: tuple[bytes, ...]


class Unmasked(NamedTuple):
    shares: tuple[bytes, ...]


class Failed(NamedTuple):
    cause: Cause


SecureSumTask = Identify | Advertise | Share | Confirm | Unmask | Refine
SecureSumReply = Identified | Advertised | Shared | Confirmed | Unmasked | Refined
PooledQuery = Measure | SumPredictors | SumFeatures
"""The server needs only the sum of all sites' answers to these, so they can go through a secure sum."""
QueryTask = (
    Count | CountCohort | Evaluate | ScoreHeads | CountDistances | ScoreOtherModel | ScoreFinishedModels | PooledQuery
)
Task = (
    Describe
    | NameSites
    | Plan
    | OfferWeights
    | Extract
    | Setup
    | KeepThresholds
    | KeepLimit
    | Train
    | QueryTask
    | Profile
    | CompareImages
    | SecureSumTask
)
Reply = Described | Answered | Trained | SecureSumReply | Failed

# A message's place here is its number on the wire.
_KINDS: tuple[type[Task | InSubrun | Reply], ...] = (*get_args(Task), InSubrun, *get_args(Reply))
_UNPACKERS = tuple(unpacker(kind) for kind in _KINDS)
_REPLIES = {Describe: Described, Train: Trained} | dict(
    zip(*map(get_args, (SecureSumTask, SecureSumReply)), strict=True)
)

FIRST_QUERY_ID = 2**30
"""Each round's secure sum is named by the round's number, and each query's by one from here upwards."""
SECOND_SUM_ID = 2**29
"""With a round's number added, this names its second sum."""


def reply_to(task: Task) -> type[Reply]:
    return _REPLIES.get(type(task), Answered)


def update_id_of(task: PooledQuery) -> int:
    if isinstance(task, SumPredictors):
        return FIRST_QUERY_ID + 1 + MOST_SUMS + task.stage
    return FIRST_QUERY_ID + (1 + task.stage if isinstance(task, SumFeatures) else 0)


def task_name(kind: type[Task]) -> str:
    return kind.__name__.lower()


SECURE_SUM_TASKS = frozenset(map(task_name, get_args(SecureSumTask)))


def encode_message(message: Task | InSubrun | Reply) -> bytes:
    header, fields = bytes([WIRE_FORMAT, _KINDS.index(type(message))]), pack(message)
    return b"".join([header, fields, zlib.crc32(fields, zlib.crc32(header)).to_bytes(4, "little")])


WITHHELD = encode_message(Failed(Cause.UNPROTECTED))
"""Stands in for an update until it has passed every filter."""


def decode_message(content: bytes) -> Task | InSubrun | Reply:
    view = memoryview(content)
    if len(view) < 7 or zlib.crc32(view[:-4]) != int.from_bytes(view[-4:], "little"):
        raise PayloadError("it is truncated or corrupt")
    if view[0] != WIRE_FORMAT or view[1] >= len(_KINDS):
        raise PayloadError("it comes from another release of fedward")
    return _UNPACKERS[view[1]](view[2:-4])


def encode_values(values: Array) -> Integers | bytes:
    return encode_integers(values.ravel()) if values.dtype.kind == "i" else pack_floats(values)


def decode_values(total: Total, size: int) -> Array:
    values = total.values
    return unpack_floats(values, (size,))[0] if isinstance(values, bytes) else decode_integers(values, size, 52)
