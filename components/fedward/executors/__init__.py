"""FLARE executors: a site's side of a study."""

from fedward.executors.site import ClassificationExecutor, SegmentationExecutor

__all__ = ["ClassificationExecutor", "SegmentationExecutor"]
