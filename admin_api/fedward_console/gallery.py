"""Cases drawn for a page. Their pictures are held in memory, and only for a while."""

import hashlib
import io
from collections import OrderedDict
from collections.abc import Mapping
from threading import Lock

from pydantic import BaseModel, ConfigDict

from fedward.data.cases import Case, Dataset
from fedward.data.checks.contact_sheet import Predict, draw_case, legend_entry
from fedward.data.drawing import colour_of

_SIDE, _MOST_PICTURES = 320, 500


class Drawn(BaseModel):
    """It can be sent from another process as JSON."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Card(Drawn):
    case: str
    patient: str
    note: str
    tiles: list[tuple[bytes, str]]
    """Each PNG with its caption. A case that cannot be read has none."""


class Gallery(Drawn):
    cards: list[Card]
    legend: list[tuple[str, str]]
    """Each mask value's colour and meaning."""
    volumes: bool

    @classmethod
    def of(cls, dataset: Dataset, notes: Mapping[Case, str], predict: Predict | None = None) -> "Gallery":
        values, cards = set[int](), []
        for case, note in notes.items():
            tiles = []
            for image, caption, _ in draw_case(case, dataset, values, predict, _SIDE):
                image.save(content := io.BytesIO(), "PNG", compress_level=1)
                tiles.append((content.getvalue(), caption))
            patient = "" if case.patient == case.id else _storable(case.patient)
            cards.append(Card(case=_storable(case.id), patient=patient, note=note, tiles=tiles))
        legend = [(f"#{bytes(colour_of(value - 1)).hex()}", legend_entry(value, dataset)) for value in sorted(values)]
        return cls(cards=cards, legend=legend, volumes=dataset.dimensions == 3)


def _storable(name: str) -> str:
    """A file's name need not be valid UTF-8."""
    return name.encode(errors="replace").decode()


class Pictures:
    """A picture's address says nothing of its patient, since a browser remembers addresses."""

    def __init__(self) -> None:
        self._held, self._lock = OrderedDict[str, bytes](), Lock()

    def address_of(self, picture: bytes) -> str:
        key = hashlib.sha256(picture).hexdigest()
        with self._lock:
            self._held[key] = picture
            self._held.move_to_end(key)
            if len(self._held) > _MOST_PICTURES:
                self._held.popitem(last=False)
        return f"/pictures/{key}"

    def find(self, key: str) -> bytes | None:
        return self._held.get(key)
