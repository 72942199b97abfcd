"""The `strategy` keys of a study: a preset, and the keys of every part in `fedward.strategies`, side by side."""

import json
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from fedward.settings import fold_choice
from fedward.strategies.fedbuff import BufferSettings
from fedward.strategies.fedce import FedCe, FedCeSettings
from fedward.strategies.fedcmc import FedCmc, FedCmcSettings
from fedward.strategies.fedprox import FedProx, FedProxSettings
from fedward.strategies.fsf3a import Fsf3a, Fsf3aSettings
from fedward.strategies.method import Method
from fedward.strategies.moon import Moon, MoonSettings
from fedward.strategies.personalisation import PersonalisationSettings
from fedward.strategies.scaffold import Scaffold, ScaffoldSettings

StrategyName = Literal[
    "fedavg",
    "fedprox",
    "moon",
    "fedbn",
    "scaffold",
    "fedadam",
    "fedce",
    "fedbuff",
    "fedasync",
    "fedcmc",
    "fsf3a",
    "local",
    "probe",
]

PRESETS: dict[StrategyName, dict[str, Any]] = {
    "fedavg": {},
    "fedprox": {"proximal": 0.01},
    "moon": {"contrastive": 1.0},
    "fedbn": {"keep_local": "norms"},
    "scaffold": {"control_variates": True},
    "fedadam": {"server_optimizer": "adam"},
    "fedce": {"weights": "fedce"},
    "fedbuff": {"schedule": "buffer", "normalise_lr": True},
    "fedasync": {"schedule": "buffer", "buffer_size": 1, "mixing": True, "server_lr": 0.5},
    "fedcmc": {"weights": "size_quality", "core_set": True, "focal": True, "fine_tune_epochs": 3, "sbelm": True},
    "fsf3a": {"weights": "aswa", "structure": 1.0, "contrastive": 0.1},
    "local": {"keep_local": "all"},
    "probe": {},
}

METHODS: tuple[type[Method[Any]], ...] = (FedProx, Moon, Scaffold, FedCe, FedCmc, Fsf3a)

_HASHED_ORDER = """
name schedule sites_per_round quorum deadline buffer_size staleness max_staleness rate_correction even_work mixing
normalise_lr weights max_weight aswa_exponent aswa_smoothing size_mix quality_metric combine clip_norm trim
server_optimizer server_lr proximal contrastive temperature structure focal control_variates keep_local core_set
core_threshold core_floor core_epochs fine_tune_epochs sbelm sbelm_hidden per_patient
"""
"""A study's hash, which sites approve, depends on the order of these keys. Other keys follow by name."""


def _in_words(keys: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in keys.items())


class Strategy(
    PersonalisationSettings,
    FedCmcSettings,
    Fsf3aSettings,
    FedCeSettings,
    ScaffoldSettings,
    MoonSettings,
    FedProxSettings,
    BufferSettings,
):
    name: StrategyName = "fedavg"
    """A preset. Any other key overrides it."""

    @model_validator(mode="before")
    @classmethod
    def _fill_preset(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("name"), str):
            name: Any = fold_choice(given["name"])
            return PRESETS.get(name, {}) | given
        return given

    @model_serializer(mode="wrap")
    def _dump_in_hashed_order(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        keys = dump(self)
        return {key: keys[key] for key in (*_HASHED_ORDER.split(), *sorted(keys)) if key in keys}

    def methods(self) -> list[Method[Any]]:
        """New instances of those that the keys switch on."""
        return [method for kind in METHODS if (method := kind(self)).enabled]

    @property
    def departures(self) -> dict[str, Any]:
        """The keys that turn off a part of the named preset, or turn on a part of another. Tuning one is neither."""
        preset = Strategy(name=self.name)

        def departs(key: str) -> bool:
            own, usual = getattr(self, key), getattr(preset, key)
            if key == "buffer_size":
                return self.schedule == preset.schedule == "buffer" and usual == 1 != own
            return bool(own != usual if isinstance(own, str) else bool(own) != bool(usual))

        parts = dict.fromkeys(key for keys in (PRESETS[self.name], *PRESETS.values()) for key in keys)
        return {key: getattr(self, key) for key in parts if key != "server_lr" and departs(key)}

    @property
    def label(self) -> str:
        """The name, and where the keys contradict it, those too."""
        return f"{self.name} (but {_in_words(self.departures)})" if self.departures else self.name

    @property
    def caution(self) -> str | None:
        if not (departures := self.departures):
            return None
        usual = {key: getattr(Strategy(name=self.name), key) for key in departures}
        return (
            f"The strategy is named {self.name}, which has {_in_words(usual)}, but the study sets "
            f"{_in_words(departures)}. To run {self.name} itself, remove {'them' if len(usual) > 1 else 'that key'}."
        )

    @property
    def probe_only(self) -> bool:
        """Whether the model is a head on frozen features, found from sums and with no round of training."""
        return self.name == "probe"

    @property
    def personalised(self) -> bool:
        """Whether sites end with models of their own."""
        return self.keep_local != "none" or self.fine_tune_epochs > 0 or self.sbelm
