"""A study on a real FLARE system: submitted, followed, and resumed whenever its job is lost."""

from fedward.supervisor.session import UnreachableError
from fedward.supervisor.state import Supervision
from fedward.supervisor.supervisor import Supervisor

__all__ = ["Supervision", "Supervisor", "UnreachableError"]
