from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from nvflare.apis.client import Client
from nvflare.private.defs import TaskConstant

from fedward.flare.long_polling import MAX_HELD_SITES, LongPolling


@pytest.mark.parametrize("end", [lambda polling: polling.wake("north"), LongPolling.release], ids=["wake", "release"])
def test_an_idle_sites_request_waits_until_it_is_woken(runner, fl_ctx, monkeypatch, end):
    monkeypatch.setattr("fedward.flare.long_polling._HOLD_SECONDS", 30)
    polling = LongPolling(["north"], fl_ctx)
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(runner.process_task_request, Client("north", "token"), fl_ctx)
        assert wait([request], 0.3).not_done
        end(polling)
        assert request.result(10)[2].get_header(TaskConstant.WAIT_TIME) < 0.1


def test_a_large_consortium_polls_at_the_jobs_own_interval(runner, fl_ctx):
    LongPolling(["north", *map(str, range(MAX_HELD_SITES))], fl_ctx)
    assert runner.process_task_request(Client("north", "token"), fl_ctx)[2].get_header(TaskConstant.WAIT_TIME) == 1.0
