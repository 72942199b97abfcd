"""Notices wait in the database, and a thread of their own sends them, so a slow receiver delays nothing else."""

import logging
from collections.abc import Sequence

from sqlalchemy import update
from sqlmodel import Session, col, select

from fedward.notices.destinations import DeliveryError, Destination
from fedward.notices.notice import Notice
from fedward.notices.retries import PATIENCE, pause_after
from fedward_admin.common.database import Database
from fedward_admin.common.tables import now
from fedward_admin.common.worker import Worker
from fedward_admin.notices.tables import Delivery

_IDLE_SECONDS = 5
logger = logging.getLogger(__name__)


class Outbox(Worker):
    def __init__(self, database: Database, destinations: Sequence[Destination]) -> None:
        super().__init__()
        self._database, self.destinations = database, {one.name: one for one in destinations}
        self._unrecorded: tuple[str, str] | None = None
        """A delivery that has arrived, and that the database does not know of yet."""

    def add(self, session: Session, notice: Notice) -> None:
        """In the transaction of what it tells of, so that both happen or neither. A repeat is ignored."""
        for name in self.destinations:
            if not session.get(Delivery, (notice.id, name)):
                session.add(Delivery(notice=notice.id, destination=name, content=notice.model_dump(mode="json")))

    def start(self) -> None:
        """A restart may have mended a password or an address, so a recent notice that was refused is tried again."""
        refused = col(Delivery.due).is_(None), col(Delivery.sent).is_(None), col(Delivery.created) > now() - PATIENCE
        with self._database.writing() as session:
            known = col(Delivery.destination).in_(self.destinations)
            session.exec(update(Delivery).where(*refused, known).values(due=Delivery.created))
        super().start()

    def step(self) -> float:
        """One attempt for each destination, so that one that hangs holds up the others only once."""
        self._record_arrival()
        tried = [self._try_next(destination) for destination in self.destinations.values()]
        return 0 if any(tried) else _IDLE_SECONDS

    def _try_next(self, destination: Destination) -> bool:
        due = select(Delivery.notice).where(Delivery.destination == destination.name, col(Delivery.due) <= now())
        with self._database.reading() as session:
            if not (notice := session.exec(due.order_by(col(Delivery.due)).limit(1)).first()):
                return False
        # The attempt is stored first, so that neither a crash nor a full disk makes a flood of them.
        with self._database.writing() as session:
            delivery = session.get_one(Delivery, key := (notice, destination.name))
            delivery.attempts += 1
            pause = pause_after(delivery.attempts, now() - delivery.created)
            delivery.due = now() + pause if pause else None
        what = f"The notice {delivery.content['type']} ({notice}) to {destination.name}"
        try:
            destination.send(Notice.model_validate(delivery.content))
        except DeliveryError as error:
            if error.permanent:
                logger.error("%s failed: %s. It is given up until the next start.", what, error)
                with self._database.writing() as session:
                    session.get_one(Delivery, key).due = None
            elif pause:
                logger.warning("%s failed: %s. The next try is in %d s.", what, error, pause.total_seconds())
            else:
                logger.error("%s failed: %s. It is given up, after %d tries.", what, error, delivery.attempts)
        else:
            logger.info("%s was sent.", what)
            self._unrecorded = key
            self._record_arrival()
        return True

    def _record_arrival(self) -> None:
        if self._unrecorded:
            with self._database.writing() as session:
                session.get_one(Delivery, self._unrecorded).sqlmodel_update({"sent": now(), "due": None})
            self._unrecorded = None
