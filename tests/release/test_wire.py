"""The release's messages. A message is known here by its number on the wire and by the places of its fields."""

import json
import zlib

import msgpack
import pytest

from fedward.study import load_study
from release.stored import assert_kept, assert_same_model, unpack
from support.loopback import Loopback, decode_message, encode_message

CODECS = ["none", "adaptive", "fp16", "qsgd", "terngrad", "signsgd", "topk", "randk", "hybrid", "wsocomp"]
TRAINED, EVALUATE = 6, 7


def plain(message):
    """Its format, its kind and its fields."""
    assert zlib.crc32(message[:-4]) == int.from_bytes(message[-4:], "little")
    return [message[0], message[1], *msgpack.unpackb(message[2:-4])]


def test_every_kind_of_message_is_read_whole(tmp_path):
    messages = msgpack.unpackb((unpack("messages", tmp_path) / "messages.msgpack").read_bytes())
    assert {message[1] for message in messages} == set(range(23))
    for message in messages:
        assert_kept(plain(message), plain(encode_message(decode_message(message))), growing=True)


@pytest.fixture(params=[*CODECS, "segmentation"])
def conversation(request, plugin, synthetic, tmp_path):
    """A federation that has not begun, its folder, and each site, task name, task and reply of the release's run."""
    folder = unpack("conversations", tmp_path) / request.param
    study = load_study(folder / "study.yaml")
    exchanges = msgpack.unpackb((folder / "messages.msgpack").read_bytes())
    return Loopback(study, synthetic / study.dataset, folder), folder, exchanges


def test_todays_sites_answer_the_releases_tasks_as_its_sites_did(conversation):
    federation, _, exchanges = conversation
    replies = []
    federation.tamper = lambda site, task, reply: replies.append(reply) or reply
    for site, name, task, reply in exchanges:
        federation.send(site, name, task)
        federation.receive(0)
        released, today = plain(reply), plain(replies[-1])
        if released[1] == today[1] == TRAINED:
            # The last bits of an update and of the buffers depend on the processor.
            del released[2:4], today[2:4]
        if task[1] == EVALUATE and plain(task)[6]:
            # Final histograms are now finer, and masks are those of `fedward predict`; see test_run_folders.py.
            del released[2:], today[2:]
        if name == "appraise":
            del released[3:], today[3:]
        if name == "describe":
            # The release told every study whether each patient has one class.
            del released[2][3], today[2][3]
        assert_kept(released, today, tolerance=1e-3, growing=True, place=f"{name} at {site}")


@pytest.mark.slow
def test_todays_server_makes_the_releases_model_and_scores_from_its_sites_replies(conversation):
    federation, folder, exchanges = conversation

    def released_reply(site, task, _):
        return exchanges.pop([one[:2] for one in exchanges].index([site, task]))[3]

    federation.tamper = released_reply
    summary = json.loads(json.dumps(federation.run().summary()))
    assert_same_model(folder / "model.safetensors", federation.server / "model.safetensors")
    released = json.loads((folder / "summary.json").read_text())
    assert_kept({key: released[key] for key in released.keys() - {"seconds", "bytes"}}, summary, tolerance=1e-4)
