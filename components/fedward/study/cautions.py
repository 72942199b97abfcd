"""What a study may do, and its author should hear of before it runs."""

from fedward.study.model import Study
from fedward.study.privacy_rules import privacy_cautions


def cautions(study: Study) -> list[str]:
    return [*filter(None, [study.strategy.caution]), *privacy_cautions(study)]
