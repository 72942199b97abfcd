"""Chooses the directions and the ranges of each round's two sums, under `linear` with a `ratio`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fedward.compression.linear import LEAST_RANGE, bits_of, exact_bytes
from fedward.compression.projection import INPUTS, OUTPUTS, Axis, Directions, find_directions
from fedward.compression.wire import pack, unpacker
from fedward.server.coordinator import Coordinator
from fedward.storage.files import load_arrays, save_arrays
from fedward.training.trainer import learning_rate
from fedward.wire.messages import SECOND_SUM_ID, GridTerms
from fedward.wire.update import Array, Vector

_ADAM_STEPS = 10
"""The first range, in learning rates. One that is too narrow does little harm, as signs alone show the directions."""
_LEARNED_GAIN = 1.5
"""Directions that were learned from an update hold so much more than those of the first model's weights."""
_FOLLOWS_RATE = 0.7
"""The residual keeps what a site owes from falling as fast as the learning rate."""
_unpack = unpacker(GridTerms)


class SumDirections:
    """Its terms have no weights. They stay on disk, since a site repeats a sum only under the very same terms."""

    def __init__(self, coordinator: Coordinator, sites: int) -> None:
        self._study, self._progress, self._model = coordinator.study, coordinator.progress, coordinator.model
        self._folder, self._bits = coordinator.session.folder, bits_of(self._study.compression.uplink, sites)

    def first(self, number: int) -> GridTerms:
        """Without an earlier round to go by, the weights say best which inputs matter."""
        return self._kept(number, lambda: self._first(number, self._model.latest.weights.parameters))

    def second(self, number: int, seen: Vector, ranges: Sequence[float]) -> GridTerms:
        """`seen` is the first sum's mean, and `ranges` would have suited it."""
        earlier = np.reshape(self._progress.ranges, (2, -1))
        wanted = np.array(ranges) * (earlier[1] / earlier[0] if earlier.size else 1)
        update_id = SECOND_SUM_ID + number
        return self._kept(update_id, lambda: GridTerms((), _stated(wanted), self._find(seen, OUTPUTS, update_id)))

    def learn(self, number: int, seen: Vector, first: Sequence[float], second: Sequence[float]) -> None:
        """Call it with the round's whole mean and each sum's ranges, after the step and before the commit."""
        self._progress.ranges = [*(np.array(first) * (_LEARNED_GAIN if number == 1 else 1)).tolist(), *second]
        if number < self._study.training.rounds:
            self._save(number + 1, self._first(number + 1, seen))

    def forget(self, *numbers: int) -> None:
        for number in numbers:
            for update_id in (number, SECOND_SUM_ID + number):
                self._file(update_id).unlink(missing_ok=True)

    def _first(self, number: int, seen: Vector) -> GridTerms:
        training, earlier = self._study.training, np.reshape(self._progress.ranges, (2, -1))[0]
        if earlier.size:
            wanted = earlier * (learning_rate(training, number) / learning_rate(training, number - 1)) ** _FOLLOWS_RATE
        else:
            steps = 1 if training.optimizer == "sgd" else _ADAM_STEPS
            wanted = np.full(len(self._model.layout.parameters), steps * training.lr)
        return GridTerms((), _stated(wanted), self._find(seen, INPUTS, number))

    def _find(self, seen: Vector, axis: Axis, update_id: int) -> Directions:
        layout, random = self._model.layout, np.random.default_rng([self._study.seed, update_id, 3])
        values = 8 * (self._model.allowance - exact_bytes(layout)) // self._bits
        return find_directions(seen, layout.shapes, axis, values, random)

    def _kept(self, update_id: int, make: Callable[[], GridTerms]) -> GridTerms:
        if not self._file(update_id).exists():
            self._save(update_id, make())
        return _unpack(load_arrays(self._file(update_id))[0]["terms"].tobytes())

    def _save(self, update_id: int, terms: GridTerms) -> None:
        save_arrays(self._file(update_id), {"terms": np.frombuffer(pack(terms), np.uint8)})

    def _file(self, update_id: int) -> Path:
        return self._folder / f"directions-{update_id}.safetensors"


def _stated(ranges: Array) -> tuple[float, ...]:
    return tuple(ranges.clip(LEAST_RANGE).tolist())
