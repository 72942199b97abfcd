"""The one place that picks a study's workload."""

from pathlib import Path

from fedward.study import Study
from fedward.study.signature import Signature
from fedward.training.labels import LabelWorkload
from fedward.training.masks import MaskWorkload
from fedward.training.workload import Workload


def workload_of(study: Study, signature: Signature, memory_bytes: int, cache_folder: Path) -> Workload:
    return (MaskWorkload if study.target.dense else LabelWorkload)(study, signature, memory_bytes, cache_folder)
