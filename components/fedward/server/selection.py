"""Early stopping, under either schedule. It goes by the ledger, so a resumed run stops where an unbroken one would."""

from collections.abc import Mapping

from fedward.evaluation.record import RunRecord
from fedward.server.checkpoint import Checkpoint
from fedward.server.coordinator import Coordinator
from fedward.server.enrolment import Enrolment
from fedward.server.session import Session


class StalledError(Exception):
    """Ends the schedule just after a commit, when nothing is half done."""


class PatientCoordinator(Coordinator):
    def __init__(self, session: Session, enrolment: Enrolment, checkpoint: Checkpoint | None) -> None:
        super().__init__(session, enrolment, checkpoint)
        self._record = RunRecord(session.folder) if self.study.training.patience else None

    def commit(self) -> None:
        super().commit()
        self.stop_if_stalled()

    def stop_if_stalled(self) -> None:
        training = self.study.training
        if self._record and training.patience and self.progress.round < training.rounds:
            self._record.refresh()
            if rounds_without_gain(self._record.learning_curve()) >= training.patience:
                raise StalledError


def rounds_without_gain(curve: Mapping[int, float]) -> int:
    """A tie is no gain, and the untrained model sets no mark."""
    scores = [score for number, score in sorted(curve.items()) if number]
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0
