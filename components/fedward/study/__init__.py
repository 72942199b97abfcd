"""The study file."""

from fedward.study.loading import load_study, parse_study, study_hash
from fedward.study.model import Study

__all__ = ["Study", "load_study", "parse_study", "study_hash"]
