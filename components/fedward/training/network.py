"""A study's model, with its tensors sorted into those that travel, those that stay, and those that are frozen."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from fedward.errors import InputError
from fedward.study import Study
from fedward.study.model_spec import ModelSpec, count_inputs
from fedward.study.predictors import columns_of
from fedward.training.architectures import build_module
from fedward.training.backbones import build_backbone
from fedward.training.layers import NORMS, drop_batch_statistics, head_of, heads_of
from fedward.training.predictors import add_predictors
from fedward.training.pretrained import locate_weights
from fedward.wire.update import Array, Layout, TensorSpec, Weights

MAX_MODEL_BYTES = 500_000_000
"""A model travels inside one message, of which the server holds several copies."""

_BACKGROUND_LOGIT = -4.0
"""A probability of 2%. From 50% everywhere, Dice without cross-entropy learns a small region very slowly."""


class Network:
    def __init__(
        self,
        study: Study,
        spec: ModelSpec,
        at_site: bool = False,
        source: Path | Mapping[str, Array] | None = None,
    ) -> None:
        """The same study and model spec give the same first model everywhere, where the same weights are at hand.

        `source` is the folder of the pretrained weights, or the tensors of a stored model that the caller will load.
        """
        model, private = study.model, study.privacy.differential
        self._head_only = model.head_only or (study.strategy.probe_only and not model.is_voxel_probe)
        source = source or _pretrained(study, at_site)
        self.pretrained = source if isinstance(source, Path) else None
        ends = count_inputs(study, spec), len(spec.outputs)
        self._stored_names: dict[str, str] = {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(study.seed)
            if model.is_backbone:
                backbone = build_backbone(study, *ends, source, MAX_MODEL_BYTES)
                self.module: nn.Module = backbone.float()
                self._stored_names = backbone.stored_names()
            else:
                # Only these two settings make a network of any size.
                if model.channels or model.options:
                    _require_within_limit(study, _planned_bytes(study, *ends))
                    torch.manual_seed(study.seed)
                self.module = build_module(study, *ends, self.pretrained).float()

        fixed_statistics = self._head_only or model.is_backbone
        if private and not fixed_statistics:
            drop_batch_statistics(self.module)
        _, head = head_of(self.module)
        if not model.pretrained:
            _start_at_priors(self.module, study, spec)
        if self._head_only:
            self.module.requires_grad_(False)
            head.requires_grad_(True)
        add_predictors(self.module, len(spec.outputs), len(columns_of(spec.predictors)))
        names = list(self._state())
        trained = [self._stored(name) for name, parameter in self.module.named_parameters() if parameter.requires_grad]
        buffers = [
            name for name, _ in self.module.named_buffers() if name in names and not (fixed_statistics or private)
        ]
        kept = self._kept_local(study, names)

        self.whole = self._layout([], names)
        """Every tensor, for the first model."""
        self.layout = self._layout((n for n in trained if n not in kept), (n for n in buffers if n not in kept))
        self.local = self._layout((n for n in trained if n in kept), (n for n in buffers if n in kept))
        fitted = {one.name for one in (*self.local.parameters, *self.local.buffers)} | {"centre"}
        self.own = self._layout([], (name for name in names if name in fitted))
        """What makes a model that a site has trained alone."""
        _require_within_limit(study, self.whole.nbytes)

    def tensors(self) -> dict[str, Array]:
        """Views on a CPU: copy what must outlast the next step."""
        return {name: tensor.detach().cpu().numpy() for name, tensor in self._state().items()}

    def read(self, layout: Layout) -> Weights:
        return layout.gather(self.tensors())

    def write(self, layout: Layout, weights: Weights) -> None:
        self.load(layout.scatter(weights))

    def load(self, tensors: Mapping[str, Array]) -> None:
        own = self._state()
        for name, values in tensors.items():
            own[name].detach().copy_(torch.tensor(values))

    def shared_parameters(self) -> list[Tensor]:
        own = self._state()
        return [own[one.name] for one in self.layout.parameters]

    def train(self) -> None:
        # A frozen backbone must not go on collecting statistics that are never sent.
        self.module.train(not self._head_only)

    @contextmanager
    def buffers_fixed(self) -> Iterator[None]:
        """Refuse a model that remembers its images anywhere but in the parameters, which alone get noise."""
        before = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        try:
            yield
        finally:
            changed = [name for name, kept in before.items() if not self.module.get_buffer(name).equal(kept)]
            for name in changed:
                self.module.get_buffer(name).data = before[name]
        if changed:
            raise InputError(f"model: training changes its buffer {changed[0]}, which privacy.unit cannot cover.")

    def _kept_local(self, study: Study, names: list[str]) -> set[str]:
        if study.strategy.keep_local != "norms":
            return set(names if study.strategy.keep_local == "all" else ())
        kept = {self._stored(name) for name in self.module.state_dict() if isinstance(self._owner(name), NORMS)}
        if not kept:
            raise InputError("strategy.keep_local: 'norms' needs a model with normalisation layers.")
        return kept

    def _state(self) -> dict[str, Tensor]:
        return {self._stored(name): tensor for name, tensor in self.module.state_dict(keep_vars=True).items()}

    def _stored(self, name: str) -> str:
        return self._stored_names.get(name, name)

    def _owner(self, name: str) -> nn.Module:
        return self.module.get_submodule(name.rpartition(".")[0])

    def _layout(self, parameters: Iterable[str], buffers: Iterable[str]) -> Layout:
        tensors = self.tensors()
        specs = {name: TensorSpec(name, tensor.shape, tensor.dtype.name) for name, tensor in tensors.items()}
        return Layout(tuple(specs[name] for name in parameters), tuple(specs[name] for name in buffers))


def _planned_bytes(study: Study, inputs: int, outputs: int) -> int:
    """Without allocating any. A plugin that needs real values to build itself is measured afterwards."""
    with suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        return sum(tensor.nbytes for tensor in build_module(study, inputs, outputs, None).float().state_dict().values())
    return 0


def _require_within_limit(study: Study, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        key = "model.channels" if study.model.channels else "model"
        raise InputError(f"{key}: it takes {size / 1e6:,.0f} MB, and the limit is {MAX_MODEL_BYTES / 1e6:.0f} MB.")


def _pretrained(study: Study, at_site: bool) -> Path | None:
    model = study.model
    try:
        return locate_weights(model.pretrained, not at_site, model.is_backbone) if model.pretrained else None
    except InputError:
        if not at_site:
            raise
        # A site downloads nothing. Its first model will differ, and the server will send the right one.
        return None


@torch.no_grad()
def _start_at_priors(module: nn.Module, study: Study, spec: ModelSpec) -> None:
    logits = {name: math.log(prior / (1 - prior)) for name, prior in (study.model.priors or {}).items()}
    for bias in (head.bias for head in heads_of(module) if isinstance(head.bias, Tensor)):
        for place, name in enumerate(spec.outputs):
            if name in logits or study.strategy.structure:
                bias[place] = logits.get(name, _BACKGROUND_LOGIT)
