"""The policy's keys in a steward's words: what each means, and what it declines."""

from typing import Literal, NamedTuple

from fedward.wire.causes import Cause


class Term(NamedTuple):
    key: str
    kind: Literal["flag", "text", "unit", "names"]
    label: str
    meaning: str
    declines: str = ""
    causes: tuple[Cause, ...] = ()
    """The refusals that this term gives."""
    blank: str = "no limit"
    """What an empty value means."""


UNITS = {
    "": "Not required",
    "sample": "For each image. A patient with several is protected less.",
    "patient": "For each patient, with all their images here. The data needs patient ids.",
    "site": "For all of this site's data at once. That works only with very many sites.",
}
FOR_IT = "Limits for your IT staff"
SECTIONS = {
    "Which studies may run": (
        Term(
            "require_approval",
            "flag",
            "Ask me before each study",
            "Every study then waits until you approve it. "
            "Without this, one that meets the other terms starts at once, unless you have rejected it.",
        ),
        Term(
            "datasets",
            "names",
            "Datasets that studies may use",
            "“All” includes those that are added later.",
            "A study of any other dataset.",
            (Cause.DATASET_FORBIDDEN,),
        ),
        Term(
            "attributes",
            "names",
            "Columns that studies may use",
            "Such as sex, age or an outcome. Ids, file names and dates are never allowed.",
            "A study that predicts another column, chooses its patients by one, or gives one to its model. "
            "Scores by such a column are left out.",
            (Cause.OUTCOME_FORBIDDEN, Cause.COHORT_FORBIDDEN, Cause.PREDICTOR_FORBIDDEN),
        ),
    ),
    "How patients must be protected": (
        Term(
            "require_secure_aggregation",
            "flag",
            "Require secure aggregation",
            "The server then sees only the sum of the hospitals' changes to the model. "
            "From one hospital's own, it can infer training images.",
            "A study that does not state it.",
            (Cause.SECURE_AGGREGATION_REQUIRED,),
        ),
        Term(
            "require_unit",
            "unit",
            "Differential privacy",
            "Noise hides one image's, one patient's or the whole site's part in what leaves. It costs accuracy.",
            "A study with a weaker kind than you choose, or with none.",
            (Cause.PRIVACY_REQUIRED,),
        ),
        Term(
            "max_study_epsilon",
            "text",
            "Greatest ε of one study",
            "ε says how much a study can reveal. Smaller is more private. This needs differential privacy.",
            "A study with a greater ε.",
            (Cause.EPSILON_TOO_GREAT,),
        ),
        Term(
            "max_lifetime_epsilon",
            "text",
            "Greatest ε of all studies together",
            "Each dataset's budget. What was spent never comes back. This needs differential privacy.",
            "A study that does not fit into what is left.",
        ),
        Term(
            "max_delta",
            "text",
            "Greatest δ",
            "Roughly, the chance that the promise of ε fails. Keep it well under one in your number of patients.",
            "A study with a greater δ, if you require differential privacy.",
            blank="0.00001",
        ),
        Term(
            "allow_shared_noise",
            "flag",
            "Trust other hospitals to add their share of the noise",
            "The model gets less noise, but your patients' protection then depends on the others.",
            "Without this, a study with shared noise.",
            (Cause.SHARED_NOISE_FORBIDDEN,),
        ),
    ),
    "What may leave besides the model's changes": (
        Term(
            "smallest_cell",
            "text",
            "Fewest patients behind an exact figure",
            "A count or a score over fewer says too much about each, and is withheld.",
            blank="5",
        ),
        Term(
            "release_counts",
            "flag",
            "Let counts leave",
            "Such as how many cases each class has. Without this, no score leaves either.",
            "Without this, a study that fits its model from unprotected sums, since those hold counts.",
            (Cause.SUMS_FORBIDDEN,),
        ),
        Term("release_metrics", "flag", "Let scores leave", "They say how well the model does on your patients."),
        Term(
            "allow_exact_scores",
            "flag",
            "Let a study with differential privacy have exact counts and scores",
            "Only if it asks for them. They lie outside its ε.",
        ),
        Term(
            "release_own_model",
            "flag",
            "Let others have a model that was trained on your data alone",
            "Some studies train one for comparison. Secure aggregation does not hide it.",
        ),
    ),
    FOR_IT: (
        Term(
            "models",
            "names",
            "Networks that studies may use",
            "A study names its network.",
            "A study of any other.",
            (Cause.MODEL_FORBIDDEN,),
        ),
        Term("hours", "text", "Hours of work", "Such as Mon-Fri 19:00-07:00, Sat-Sun. Studies wait.", blank="always"),
        Term("max_memory", "text", "Memory", "For all jobs together, such as 16GB.", "A study that needs more."),
        Term("max_disk", "text", "Disk", "For all runs and caches, such as 200GB.", "A study that needs more."),
        Term("max_threads", "text", "Threads", "That compute, in all jobs together."),
        Term(
            "max_jobs",
            "text",
            "Jobs at once",
            "They share the three limits above. If any of those is set, an empty field means one.",
            blank="not set",
        ),
        Term("devices", "text", "GPUs", "Their numbers, such as 0, 1. Write cpu for none.", blank="all"),
    ),
}
TERMS = {term.key: term for terms in SECTIONS.values() for term in terms}
