"""What an exported model says of itself. Of the study it tells how to use the model, and how it was protected."""

from importlib.metadata import version
from typing import Any

from fedward.inference.trained import TrainedModel

EXPORT_FORMAT = 1
NOTICE = "For research only. This is not a medical device."


def describe_model(model: TrainedModel) -> dict[str, Any]:
    study, signature = model.study, model.signature
    description = {
        "format": EXPORT_FORMAT,
        "fedward": version("fedward"),
        "study": study.name,
        "task": study.task,
        "network": study.model.name,
        "channels": list(signature.channels),
        "outputs": list(signature.outputs),
        "size": list(study.shape),
        "intensity": study.image.intensity,
        "privacy": study.privacy.model_dump(include={"unit", "epsilon", "delta"}) if model.private else None,
        "notice": NOTICE,
    }
    if study.task == "classification":
        return description
    mask_values = [list(values) for values in signature.mask_values]
    return description | {"mask_values": mask_values, "orientation": "RAS", "spacing": study.image.spacing}
