"""Runs a study's schedule as a FLARE workflow."""

import secrets
from pathlib import Path
from typing import ClassVar

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal
from pydantic import TypeAdapter

from fedward.controllers.transport import FlareTransport
from fedward.errors import InputError, RunError
from fedward.messages import RunId
from fedward.server.buffered import train_with_buffer
from fedward.server.conduct import AbortedError, Schedule, conduct
from fedward.server.rounds import train_in_rounds
from fedward.site.registry import home_of
from fedward.site.state import run_folder
from fedward.study.loading import load_job_study


class _StudyController(Controller):
    schedule: ClassVar[Schedule]

    def __init__(self, run: str | None = None) -> None:
        """`run` is twelve hexadecimal digits that name the run's folders; by default each job draws its own."""
        super().__init__()
        self.run = TypeAdapter(RunId).validate_python(run or secrets.token_hex(6))
        self._transport: FlareTransport | None = None

    def start_controller(self, fl_ctx: FLContext) -> None:
        pass

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._transport = None

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        study = load_job_study(Path(fl_ctx.get_workspace().get_app_config_dir(fl_ctx.get_job_id())))
        folder = run_folder(home_of("server"), self.run)
        self.log_info(fl_ctx, f"fedward writes this run's ledger and model to {folder}")
        self._transport = FlareTransport(self, fl_ctx, abort_signal)
        try:
            conduct(study, self.run, folder, self._transport, type(self).schedule)
        except AbortedError:
            return
        except (RunError, InputError) as error:
            # Without a panic, FLARE would report the job as finished.
            self.system_panic(str(error), fl_ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.AFTER_TASK_DATA_FILTER and self._transport:
            self._transport.on_fetch(
                fl_ctx.get_peer_context().get_identity_name(), fl_ctx.get_prop(FLContextKey.TASK_DATA)
            )


class RoundsController(_StudyController):
    """FedAvg, contribution-fair aggregation and every other strategy that goes round by round."""

    schedule = train_in_rounds


class BufferedController(_StudyController):
    """FedBuff and FedAsync: no site waits for another."""

    schedule = train_with_buffer
