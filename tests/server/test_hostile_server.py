"""A server that breaks the protocol to read one site's update from a secure sum. The sites are the real ones."""

import numpy as np
import pytest
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from fedward.compression.downlink import ModelTransfer
from fedward.compression.lossless import pack_exactly
from fedward.errors import RunError
from fedward.executors.site import kit_of
from fedward.server import secure_sum
from fedward.server.coordinator import Coordinator
from fedward.site.handler import TaskHandler
from fedward.site.secure_aggregation import SIMULATED
from fedward.training.network import Network
from fedward.wire.causes import Cause
from fedward.wire.messages import (
    SECOND_SUM_ID,
    Confirm,
    Failed,
    GridTerms,
    Identify,
    Refine,
    Setup,
    Train,
    Unmasked,
    decode_message,
    encode_message,
)
from fedward.wire.signed_terms import terms_of
from fedward.wire.update import Weights
from support.loopback import RUN, tap

pytestmark = pytest.mark.slow

SECURE = ("privacy.secure_aggregation=true", "training.rounds=2")
PROJECTED = "compression.uplink.ratio=20"


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def server_that_checks_no_signature(monkeypatch):
    monkeypatch.setattr(secure_sum, "verify", lambda *_: None)


def hostile(federation, change):
    """`change(site, task)` gives the task that the site gets. Returns the list of all replies from the set-up on."""
    send, heard = type(federation).send, []
    federation.tamper = lambda site, task, reply: tap(heard)(site, task, reply) if heard or task == "setup" else reply
    federation.send = lambda site, name, message: send(
        federation, site, name, encode_message(change(site, decode_message(message)))
    )
    return heard


def shares_in(heard):
    return [site for site, reply in heard if isinstance(reply, Unmasked)]


def refusal_of(federation, heard):
    """The site's own reason, after a run in which no site gave up a share."""
    with pytest.raises(RunError):
        federation.run()
    assert not shares_in(heard)
    site, reply = heard[-1]
    assert reply == Failed(Cause.SECURE_SUM)
    return (federation.folder / site / "errors.log").read_text().splitlines()[-1]


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (lambda task: {"round": 3}, "no round 3"),
        (lambda task: {"round": 0}, "no round 0"),
        (lambda task: {"round": 2}, "not one round of the study"),
        (lambda task: {"repeats": 8}, "not one round of the study"),
        (lambda task: {"weight": 1.0}, "weight is not the one in the sum"),
        (lambda task: {"grid_terms": None}, "not part of a secure sum"),
        (lambda task: {"keep": 7}, "signature does not fit"),
        (lambda task: {"allowance": 7}, "signature does not fit"),
        (lambda task: {"model": task.model._replace(version=7)}, "signature does not fit"),
    ],
)
def test_a_task_that_differs_at_all_sites_but_one_opens_no_sum(loopback, changed, reason):
    federation = loopback(*SECURE)
    heard = hostile(
        federation, lambda site, task: task._replace(**changed(task)) if site != "c" and type(task) is Train else task
    )
    assert reason in refusal_of(federation, heard)


def test_the_terms_hold_every_field_that_a_site_does_not_check_itself():
    model = Weights(np.zeros(2, np.float32))
    task = Train(RUN, ModelTransfer(0, b"", 0), 0, 0, 1, 1, 0, 0.5, GridTerms((1, 1, 1), ()))
    others = {"model": ModelTransfer(1, b"", 0), "run": "f" * 12, "grid_terms": GridTerms((1, 2, 1), ())}
    unsigned = {
        field
        for field in Train._fields
        if terms_of("", "", task._replace(**{field: others.get(field, 5)}), model) == terms_of("", "", task, model)
    }
    assert unsigned == {"accepted", "weight"}


def test_sites_that_were_deployed_another_study_open_no_sum(loopback):
    federation, still = loopback(*SECURE), loopback(*SECURE, "training.lr=1e-30").study
    for site in "ab":
        federation.handlers[site] = TaskHandler(site, still, federation.folder / site, kit=SIMULATED)
    federation.tamper = tap(heard := [])
    assert "signature does not fit" in refusal_of(federation, heard)


def test_sites_that_were_given_other_classes_open_no_sum(loopback):
    def change(site, task):
        if site == "c" or type(task) is not Setup:
            return task
        return task._replace(spec=task.spec._replace(outputs=task.spec.outputs[::-1]))

    federation = loopback(*SECURE)
    assert "signature does not fit" in refusal_of(federation, hostile(federation, change))


def with_dead_layers(study, setup):
    """A set-up whose frozen and local tensors are zero, so that no gradient depends on an image."""
    network = Network(study, setup.spec)
    network.load({name: 0 * array for name, array in network.tensors().items()})
    network.write(network.layout, Network(study, setup.spec).read(network.layout))
    whole = network.read(network.whole)
    return setup._replace(digest=whole.digest(), first_model=pack_exactly(whole.buffers))


@pytest.mark.parametrize("keys", [("model.head_only=true",), ("strategy.name=fedbn", "model.norm=batch")])
@pytest.mark.parametrize(
    ("when", "reason"),
    [("instead", "signature does not fit"), ("before", "another set-up"), ("unfinished", "not complete")],
)
def test_sites_that_were_given_other_frozen_or_local_tensors_open_no_sum(loopback, keys, when, reason):
    federation, setups = loopback(*SECURE, *keys), []

    def change(site, task):
        if site == "a" and type(task) is Setup:
            setups.append(dead := with_dead_layers(federation.study, task))
            if when != "unfinished":
                federation.handlers[site].answer(encode_message(task._replace(digest=b"")))
                if when == "instead":
                    return dead
                federation.handlers[site].answer(encode_message(dead))
        if site == "a" and type(task) is Identify and setups and when == "unfinished":
            federation.handlers[site].answer(encode_message(setups[0]._replace(digest=b"")))
        return task

    heard = hostile(federation, change)
    with pytest.raises(RunError):
        federation.run()
    assert not shares_in(heard)
    assert reason in (federation.folder / "a" / "errors.log").read_text()


def test_a_lie_about_which_update_was_used_changes_nothing(loopback):
    keys = (*SECURE, "strategy.name=scaffold")
    federation = loopback(*keys)
    hostile(federation, lambda site, task: task._replace(accepted=0) if site == "c" and type(task) is Train else task)
    assert federation.run().digests() == loopback(*keys).run().digests()


def test_a_site_keeps_no_state_from_a_round_whose_signatures_it_never_saw(loopback):
    def drop_c_once(site, task, reply):
        return None if (site, task) == ("c", "train") and not federation.digests() else reply

    def change(site, task):
        if site == "c" and type(task) is Train and task.round == 2:
            assert [one.name for one in federation.site_folder("c").glob("pending-*")] == ["pending-1"]
            return task._replace(accepted=1)
        return task

    keys = (*SECURE, "strategy.quorum=2")
    federation = loopback(*keys, tamper=drop_c_once)
    honest = federation.run().digests()
    federation = loopback(*keys)
    hostile(federation, change)
    federation.tamper = drop_c_once
    assert federation.run().digests() == honest


@pytest.mark.parametrize("step", [None, "advertise", "train"])
def test_a_round_is_summed_again_only_over_the_same_sites(loopback, monkeypatch, step):
    """The server sums round 1 over all sites, claims to have crashed, and then leaves site c out at `step`."""

    def crash(coordinator):
        raise CrashError

    keys, heard = (*SECURE, "strategy.quorum=2"), []
    with monkeypatch.context() as patch, pytest.raises(CrashError):
        patch.setattr(Coordinator, "commit", crash)
        (first := loopback(*keys)).run()
    again = loopback(
        *keys,
        folder=first.folder,
        tamper=lambda site, task, reply: None if (site, task) == ("c", step) else tap(heard)(site, task, reply),
    )
    if step:
        assert "round 1 was summed" in refusal_of(again, heard)
    else:
        assert again.run().digests() == loopback(*keys).run().digests()


@pytest.mark.parametrize(
    ("kind", "changed", "reason"),
    [
        (Confirm, lambda site, task: {"survivors": (0, 1)}, "over other sites than the first"),
        (Refine, lambda site, task: {"update_id": task.update_id + 1}, "no first sum"),
        (Refine, lambda site, task: {"ranges": (1e9,) * len(task.ranges)} if site != "c" else {}, "does not fit"),
    ],
)
def test_a_second_sum_opens_only_over_the_same_sites_and_terms(loopback, kind, changed, reason):
    def change(site, task):
        if type(task) is Refine:
            del heard[:-1]
        second = type(task) is kind and SECOND_SUM_ID < task.update_id < 2 * SECOND_SUM_ID
        return task._replace(**changed(site, task)) if second else task

    federation = loopback(*SECURE, PROJECTED)
    heard = hostile(federation, change)
    assert reason in refusal_of(federation, heard)


@pytest.mark.parametrize("wider", [1, 2])
def test_a_second_sum_is_repeated_only_on_the_same_grid(loopback, monkeypatch, wider):
    """The server opens both sums of round 2, and claims to have crashed."""
    commit = Coordinator.commit

    def crash(coordinator):
        if coordinator.progress.round:
            raise CrashError
        commit(coordinator)

    def change(site, task):
        return task._replace(ranges=tuple(wider * one for one in task.ranges)) if type(task) is Refine else task

    with monkeypatch.context() as patch, pytest.raises(CrashError):
        patch.setattr(Coordinator, "commit", crash)
        (first := loopback(*SECURE, PROJECTED)).run()
    again = loopback(*SECURE, PROJECTED, folder=first.folder)
    hostile(again, change)
    if wider == 1:
        assert again.run().digests() == loopback(*SECURE, PROJECTED).run().digests()
    else:
        with pytest.raises(RunError):
            again.run()
        assert "round 2 had another second sum" in (again.folder / "a" / "errors.log").read_text()


@pytest.mark.parametrize("has_folder", [True, False])
def test_a_site_without_a_key_refuses(loopback, tmp_path, has_folder):
    federation = loopback(*SECURE)
    handler = TaskHandler("a", federation.study, federation.folder / "a", kit=tmp_path if has_folder else None)
    assert decode_message(handler.answer(encode_message(Identify(RUN)))) == Failed(Cause.SECURE_SUM)
    assert "to sign with" in (federation.folder / "a" / "errors.log").read_text()


def test_only_the_simulator_makes_a_site_simulated(tmp_path):
    context, peer = FLContext(), FLContext()
    peer.set_prop(FLContextKey.SIMULATE_MODE, True, private=False, sticky=False)
    context.set_peer_context(peer)
    assert kit_of(context, tmp_path) == tmp_path
    context.set_prop(FLContextKey.SIMULATE_MODE, True, sticky=False)
    assert kit_of(context, tmp_path) == SIMULATED
    (tmp_path / "rootCA.pem").touch()
    assert kit_of(context, tmp_path) == tmp_path
