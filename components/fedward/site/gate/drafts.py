"""A site's replies before the gate has seen them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fedward.metrics.operating_points import Cuts
from fedward.site.gate.queries import Query
from fedward.site.secure_aggregation import Hidden
from fedward.site.uplink import Uplink
from fedward.strategies.method import Saved
from fedward.wire.data_warnings import DataWarning
from fedward.wire.messages import Described, SecureSumReply
from fedward.wire.update import Update, Weights


@dataclass(frozen=True)
class Answers:
    """The queries that a task comes to. A task that only sets the run up may have none."""

    queries: Iterable[Query] = ()
    ready: bool = True
    data_warnings: tuple[DataWarning, ...] = ()
    hidden: Hidden | None = None
    """The secure sum that the one query goes into."""
    baselines: Mapping[str, Query] = field(default_factory=dict)
    """Their scores are compared with those of the first query, on the same cases."""
    thresholds: Sequence[Cuts] = ()
    """Those of two models, whose scores are the first two queries. The models then get paired tests."""
    own_model: Callable[[], bytes] = bytes


@dataclass(frozen=True)
class LocalUpdate:
    received: Weights
    update: Update | None
    """None asks the gate to send again the one that it has already paid for."""
    validation: Query
    """This scores the model that the site received."""
    uplink: Uplink
    figures: Mapping[str, float | None] = field(default_factory=dict)
    """These are the reply's `loss`, `quality` and `error_without`."""
    state: Mapping[str, Saved] = field(default_factory=dict)
    """This is what the site keeps of the round. Training that was never paid for must leave no trace."""


Draft = Described | Answers | LocalUpdate | SecureSumReply
"""The steps of a secure sum hold keys and shares, or more of an update that the gate has released."""
