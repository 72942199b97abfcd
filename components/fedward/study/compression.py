"""The `compression` keys of a study."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from fedward.settings import Section, Share, fold_choice

CodecName = Literal[
    "none", "adaptive", "fp16", "qsgd", "terngrad", "signsgd", "topk", "randk", "hybrid", "wsocomp", "linear"
]

# Each codec's own keys, with their defaults.
CODEC_DEFAULTS: dict[CodecName, dict[str, Any]] = {
    "none": {},
    "adaptive": {"ratio": 102.0, "budget": None, "error_feedback": True, "look_ahead": 0.5},
    "fp16": {"error_feedback": False},
    "qsgd": {"levels": 8, "bucket": 512, "error_feedback": False},
    "terngrad": {"error_feedback": True},
    "signsgd": {"error_feedback": True},
    "topk": {"fraction": 0.01, "error_feedback": True},
    "randk": {"fraction": 0.01, "error_feedback": False},
    "hybrid": {"fraction": 0.01, "error_feedback": True},
    "wsocomp": {"clusters": 32, "fraction": 0.6, "sparsify": "soft", "error_feedback": False},
}
# `linear` is apart: its payloads have a meaning only as a sum under secure aggregation.
_ALL_DEFAULTS = CODEC_DEFAULTS | {
    "linear": {"ratio": None, "fraction": 0.3, "levels": 6, "error_feedback": True, "look_ahead": 1.0}
}
_LINEAR_WITH_RATIO = {"fraction": None, "levels": 3, "look_ahead": 0.5}

NOISY_RATIO = 12
"""Noise does not compress, so under differential privacy `adaptive` defaults to this ratio."""


def noisy_link_defaults(links: Any) -> dict[str, Any]:
    """Takes the `compression` keys as they were typed."""
    return {
        direction: {"ratio": NOISY_RATIO}
        for direction, link in (links.items() if isinstance(links, dict) else ())
        if isinstance(link, dict) and fold_choice(str(link.get("codec"))) == "adaptive" and not link.get("budget")
    }


def _whole_amount(given: Any) -> Any:
    # Pydantic reads as far as it can, and would take "1,5 GB" for one byte.
    if isinstance(given, str) and not re.fullmatch(r"\s*\d+(\.\d+)?\s*[A-Za-z]*\s*", given):
        raise ValueError(f"got {given!r}; write an amount such as 200MB or 1.5GB")
    return given


Bytes = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_amount)]


class Link(Section):
    """Compression in one direction. A key that is left out takes its codec's default."""

    codec: CodecName = "none"
    """`adaptive` is the recommended codec."""
    ratio: Annotated[float, Field(ge=2, le=10_000)] | None = None
    """adaptive, linear: how many times fewer bytes to send over the whole study, envelopes included."""
    budget: Bytes | None = None
    """adaptive: the bytes that all sites together may move this way in the whole study, such as 100MB."""
    fraction: Share | None = None
    """topk, randk, hybrid, linear: the share of values sent. wsocomp: the share left untouched."""
    levels: Annotated[int, Field(ge=1, le=127)] | None = None
    """qsgd, linear: levels above zero."""
    bucket: Annotated[int, Field(ge=16, le=65_536)] | None = None
    """qsgd: values that share one norm."""
    clusters: Annotated[int, Field(ge=0, le=255)] | None = None
    """wsocomp: k-means centres for each tensor; 0 turns clustering off."""
    sparsify: Literal["soft", "hard", "none"] | None = None
    """wsocomp: raise small values to the threshold, set them to zero, or leave them."""
    error_feedback: bool | None = None
    """Add what compression lost to the next update."""
    look_ahead: Annotated[float, Field(ge=0, le=1)] | None = None
    """Uplink with error feedback: the share of its unsent residual that a site adds to the model before training."""

    @model_validator(mode="before")
    @classmethod
    def _fill_codec_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("codec"), str):
            return given
        stated = {key: value for key, value in given.items() if value is not None}
        defaults = dict(_ALL_DEFAULTS.get(fold_choice(given["codec"]), {}))
        if "budget" in stated:
            defaults.pop("ratio", None)
        if "ratio" in stated and fold_choice(given["codec"]) == "linear":
            defaults |= _LINEAR_WITH_RATIO
        return given | defaults | stated

    @model_validator(mode="after")
    def _refuse_foreign_keys(self) -> Self:
        own = [*_ALL_DEFAULTS[self.codec], *(["look_ahead"] if self.error_feedback is not None else [])]
        for key, value in self.model_dump(exclude={"codec"}, exclude_none=True).items():
            if key not in own or self.codec == "none":
                takes = ", ".join(_ALL_DEFAULTS[self.codec]) or "no other key"
                raise ValueError(
                    f"{key} (set to {value}) does not apply to the codec {self.codec}, which takes {takes}"
                )
        if self.ratio and (self.budget or self.fraction):
            raise ValueError(f"give ratio or {'budget' if self.budget else 'fraction'}, not both")
        if self.clusters == 1:
            raise ValueError("clusters is 1, which would give every value the same number; use 2 or more, or 0")
        if self.codec in ("randk", "qsgd") and self.error_feedback:
            raise ValueError(f"error feedback makes {self.codec} diverge, as its error can exceed its input")
        if self.codec == "linear" and not self.error_feedback:
            raise ValueError("linear sends a part of each update, and needs error feedback for the rest")
        return self

    @property
    def projects(self) -> bool:
        """Whether it sends each layer along shared directions, in two secure sums a round."""
        return self.codec == "linear" and bool(self.ratio)


class Compression(Section):
    uplink: Link = Link()
    """From the sites to the server."""
    downlink: Link = Link()
    """From the server to the sites."""
