from nvflare.apis.fl_constant import ReservedTopic
from nvflare.apis.shareable import Shareable

from fedward.flare.heartbeats import on_heartbeat


def test_a_job_heartbeat_reaches_the_callback(runner, fl_ctx):
    heard = []
    on_heartbeat(runner.current_wf.controller, heard.append)
    runner._handle_job_heartbeat(ReservedTopic.JOB_HEART_BEAT, Shareable(), fl_ctx)
    assert heard == ["north"]
