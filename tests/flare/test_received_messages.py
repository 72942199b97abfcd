import threading
import weakref
from inspect import getsource
from types import SimpleNamespace

from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming import byte_receiver
from nvflare.fuel.f3.streaming.byte_receiver import RxTask
from nvflare.fuel.f3.streaming.stream_const import StreamDataType, StreamHeaderKey

from fedward.flare import received_messages
from fedward.flare.received_messages import remember_messages_cheaply


class Content:
    pass


def test_flare_still_starts_a_timer_for_each_message():
    source = getsource(byte_receiver)
    assert source.count("threading.Timer(") == source.count("def _schedule_remove_task(self, ttl") == 1


def test_a_repeated_message_is_acknowledged_until_it_expires_with_no_thread_and_no_content_kept(monkeypatch):
    remember_messages_cheaply()
    remember_messages_cheaply()
    clock, acknowledged, threads = SimpleNamespace(now=0.0), [], set(threading.enumerate())
    monkeypatch.setattr(received_messages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    cell = SimpleNamespace(fire_and_forget=lambda *words, optional: acknowledged.append(words[3]))

    def receive(number):
        """Its task, and whether it was new."""
        headers = {StreamHeaderKey.STREAM_ID: number, StreamHeaderKey.RELIABLE: True, StreamHeaderKey.SEQUENCE: 0}
        message = Message(headers | {StreamHeaderKey.DATA_TYPE: StreamDataType.FINAL}, b"text")
        task = RxTask.find_or_create_task(message, cell)
        return task, task.process_chunk(message)

    (read, _), (unread, _) = receive(1), receive(2)
    read.stream_future.set_result(content := Content())
    content, pending = weakref.ref(content), unread.stream_future
    assert all(receive(number)[1] for number in range(3, 200))
    assert (content(), unread.stream_future) == (None, pending)
    assert set(threading.enumerate()) <= threads
    acknowledged.clear()
    assert (receive(1), len(acknowledged)) == ((read, False), 1)
    clock.now = read.completed_task_ttl
    last, _ = receive(200)
    assert [task for task in RxTask.rx_task_map.values() if task.cell is cell] == [last]
