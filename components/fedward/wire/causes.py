"""Why a task came to nothing, as codes that programs compare and as sentences that people read."""

from enum import Enum, IntEnum

SERVER_DISK_FULL = "The server's disk is full (No space left on device)."


class Cause(IntEnum):
    """What a site reports when it cannot do its task. The details stay in its own log.

    The wire carries the number, and a ledger the name.
    """

    ERROR = 0
    UNKNOWN_DATASET = 1
    BAD_DATA = 2
    MISSING_PACKAGE = 3
    OUT_OF_MEMORY = 4
    OUT_OF_SYNC = 5
    NOT_FINITE = 6
    DISK = 7
    POLICY_UNREADABLE = 8
    DATASET_FORBIDDEN = 9
    MODEL_FORBIDDEN = 10
    PRIVACY_REQUIRED = 11
    EPSILON_TOO_GREAT = 12
    SECURE_AGGREGATION_REQUIRED = 13
    NOT_APPROVED = 14
    REJECTED = 15
    BUDGET_SPENT = 16
    STUDY_SPENT = 17
    UNPROTECTED = 18
    SECURE_SUM = 19
    PATIENT_IDS_REQUIRED = 20
    SHARED_NOISE_FORBIDDEN = 21
    SUMS_FORBIDDEN = 22
    BATCH_TOO_LARGE = 23
    MODEL_TOO_LARGE = 24
    ROUND_TOO_LARGE = 25
    CASES_TOO_LARGE = 26
    OUTSIDE_HOURS = 27
    BUSY = 28
    DISK_FULL = 29
    RESTORED = 30
    QUOTA_FULL = 31
    OUTCOME_FORBIDDEN = 32
    PREDICTOR_FORBIDDEN = 33
    COHORT_FORBIDDEN = 34
    COHORT_TOO_SMALL = 35
    COHORT_TOO_CLOSE = 36
    TOO_FEW_PATIENTS = 37
    PRUNED = 40
    OTHER_RELEASE = 41
    SPLIT_LOST = 42
    REQUEST_UNVERIFIED = 50

    @property
    def is_refusal(self) -> bool:
        """Whether the site declined the study."""
        declined = Cause.POLICY_UNREADABLE <= self <= Cause.BUDGET_SPENT or self >= Cause.PATIENT_IDS_REQUIRED
        return declined and not self.is_temporary

    @property
    def is_temporary(self) -> bool:
        """Whether the same task may succeed later, so that a run waits for the site."""
        return self in (Cause.OUTSIDE_HOURS, Cause.BUSY, Cause.DISK_FULL)

    @property
    def leaves_out(self) -> bool:
        """Whether the site has too few patients to train, so that a run goes on without it even with no quorum."""
        return self in (Cause.TOO_FEW_PATIENTS, Cause.COHORT_TOO_SMALL)

    def __str__(self) -> str:
        return {
            Cause.ERROR: "an error in training or evaluation",
            Cause.UNKNOWN_DATASET: "it has not registered the study's dataset",
            Cause.BAD_DATA: "its data does not fit the study",
            Cause.MISSING_PACKAGE: "the study's model or loss is not installed there",
            Cause.OUT_OF_MEMORY: "it ran out of memory; lower training.batch_size or image.size",
            Cause.OUT_OF_SYNC: "it could not rebuild the server's model",
            Cause.NOT_FINITE: "its training gave NaN or infinity; try a lower training.lr",
            Cause.DISK: "it could not read or write its files",
            Cause.POLICY_UNREADABLE: "it cannot read its own policy or privacy budget, and so allows nothing",
            Cause.DATASET_FORBIDDEN: "its policy does not allow this dataset",
            Cause.MODEL_FORBIDDEN: "its policy does not allow this model",
            Cause.PRIVACY_REQUIRED: "its policy requires differential privacy, or a privacy.unit that covers more",
            Cause.EPSILON_TOO_GREAT: "its policy requires a smaller privacy.epsilon or privacy.delta",
            Cause.SECURE_AGGREGATION_REQUIRED: "its policy requires privacy.secure_aggregation",
            Cause.NOT_APPROVED: "the study awaits its approval",
            Cause.REJECTED: "it has rejected the study",
            Cause.BUDGET_SPENT: "its privacy budget for this dataset is spent, or has too little left",
            Cause.STUDY_SPENT: "it has spent all of the study's epsilon",
            Cause.UNPROTECTED: "the job lacks a filter, or is not the one that the run began with",
            Cause.SECURE_SUM: "it could not verify a step of secure aggregation",
            Cause.PATIENT_IDS_REQUIRED: "privacy.unit is patient, and its data has no patient ids",
            Cause.SHARED_NOISE_FORBIDDEN: "its policy does not allow privacy.noise: shared",
            Cause.SUMS_FORBIDDEN: "its policy withholds counts, which a probe's sums show; use secure aggregation",
            Cause.BATCH_TOO_LARGE: "it has too little memory for a batch; lower training.batch_size or image.size",
            Cause.MODEL_TOO_LARGE: "it has too little memory for one image; lower image.size, or use a smaller model",
            Cause.ROUND_TOO_LARGE: "it has too little memory for a round; lower training.local_steps or local_epochs",
            Cause.CASES_TOO_LARGE: "it has too little disk for the study; lower image.size, or raise image.spacing",
            Cause.OUTSIDE_HOURS: "it is outside the hours in which it trains",
            Cause.BUSY: "it is running as many jobs as its policy allows",
            Cause.DISK_FULL: "its disk is full (No space left on device)",
            Cause.RESTORED: "it was restored from a backup, and its steward has yet to run `fedward site settle`",
            Cause.QUOTA_FULL: "earlier runs fill the disk that its policy allows; its staff can prune them",
            Cause.OUTCOME_FORBIDDEN: "its policy's attributes do not list the column that the study names as outcome",
            Cause.COHORT_FORBIDDEN: "its policy's attributes do not list a column that the study's cohort goes by",
            Cause.COHORT_TOO_SMALL: "too few of its patients meet the cohort, or it spells the values otherwise",
            Cause.COHORT_TOO_CLOSE: "its training patients would differ too little from those of an earlier cohort",
            Cause.TOO_FEW_PATIENTS: "it has too few patients, and none is left to train on beside those held out",
            Cause.PREDICTOR_FORBIDDEN: "its policy's attributes do not list a column that the study takes as predictor",
            Cause.PRUNED: "it has pruned the files of that run",
            Cause.OTHER_RELEASE: "it runs another release of fedward than the one that the run began with",
            Cause.SPLIT_LOST: "it cannot tell for certain which of its cases that model was trained on",
            Cause.REQUEST_UNVERIFIED: "it could not verify who asks for the run; the job may have been changed",
        }[self]


class Fault(Enum):
    """What the server finds for itself. No site can claim one of these."""

    SILENT = "it has stopped, or cannot reach the server"
    """A new job can go on once the site is back."""
    TRANSPORT = "FLARE could not run the task there"
    LATE = "it was late"
    BAD_REPLY = "its reply cannot be used"
    OTHER = "it failed"

    def __str__(self) -> str:
        return self.value


TroubleCode = Cause | Fault
