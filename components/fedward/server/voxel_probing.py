"""The probe for segmentation at the server: from the sites' sums of gradients to its stages."""

from fedward.errors import PayloadError, RunError
from fedward.probe.private import Noised
from fedward.probe.voxels import fit_stages, size_of_sum
from fedward.server.queries import Pooling
from fedward.server.session import Session
from fedward.server.stored_sums import StoredSums
from fedward.storage.files import load_arrays, save_arrays
from fedward.storage.ledger import Extracting, Probed
from fedward.study.model_spec import ModelSpec
from fedward.study.probe_rules import probe_of
from fedward.training.network import Network
from fedward.training.voxel_probe import VoxelProbe
from fedward.wire.messages import SumFeatures

STAGES_FILE = "stages.safetensors"
_REPORTS = 10


def fitted_probe(session: Session, spec: ModelSpec) -> Network:
    """A resumed run takes the stages that it had found."""
    study, file = probe_of(session.study), session.folder / STAGES_FILE
    network, pooling = Network(study, spec), Pooling(session, int(session.study.strategy.probe_only))
    module = network.module
    assert isinstance(module, VoxelProbe) and study.training.local_steps
    first, steps, sums = module.read(), study.training.local_steps, StoredSums(pooling)

    def ask(step: int, parameters: bytes) -> Noised:
        task = SumFeatures(session.run, spec, b"", step, "gradient", parameters)
        summed = sums.get(step, lambda: pooling.sum(task, size_of_sum(first[step // steps])))
        before, done = (_REPORTS * count // (steps * len(first)) for count in (step, step + 1))
        if done > before and not session.subrun:
            session.ledger.append([Extracting(share=done / _REPORTS)])
        return summed

    if not file.exists() or session.last(Probed) is None:
        try:
            module.write(fit_stages(first, steps, ask))
        except PayloadError:
            raise RunError("The probe is not finite: a site's sums are impossible.") from None
        if not sums.sites and not session.study.weighs_probe:
            raise RunError("The probe has no case to learn from: every site has too few patients.")
        save_arrays(file, network.tensors())
        left_out = [site for site in session.sites if site not in sums.sites]
        session.record(Probed(features=first[0].hidden.shape[1], sites_left_out=left_out, **sums.for_ledger()))
    sums.discard()
    network.load(load_arrays(file)[0])
    return network
