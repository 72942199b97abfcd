"""FLARE controllers: the server's side of a study."""

from fedward.controllers.study import BufferedController, RoundsController

__all__ = ["BufferedController", "RoundsController"]
