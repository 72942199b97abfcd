"""Models to predict with: trained for a moment, or left at their first values."""

import csv

import torch

from fedward.inference.trained import load_model
from fedward.storage import save_arrays
from fedward.study.signature import Signature
from fedward.training.network import Network
from support.loopback import Loopback
from support.studies import PICTURES, study_of


def trained(folder, data, *overrides, document=PICTURES):
    torch.set_num_threads(1)
    return Loopback(study_of(folder, *overrides, document=document), data, folder / "sites").run()


def untrained(folder, *overrides, document=PICTURES, classes=("a", "b", "c"), change=lambda module: None):
    study = study_of(folder, *overrides, document=document)
    if study.task == "classification":
        signature = Signature(("R", "G", "B") if study.image.colour == "rgb" else ("grey",), classes)
    else:
        signature = Signature(tuple(study.image.channels), tuple(study.regions), tuple(study.regions.values()))
    network = Network(study, signature)
    with torch.no_grad():
        change(network.module)
    notes = {"study": study.model_dump(mode="json"), "signature": signature._asdict(), "round": 1}
    save_arrays(folder / "model.safetensors", network.tensors(), notes)
    return load_model(folder / "model.safetensors")


def rows_of(table):
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def probabilities_in(table):
    return [[float(cell) for key, cell in row.items() if key.startswith("probability_")] for row in rows_of(table)]
