"""Hands FLARE's tasks to the site's task handler."""

from contextlib import suppress
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedward.errors import InputError, RunError
from fedward.machine.flare_process import prepare_flare_process
from fedward.site.handler import TaskHandler
from fedward.site.registry import home_of
from fedward.site.secure_aggregation import SIMULATED, Kit
from fedward.site.signed_request import REQUEST_FILE
from fedward.study.loading import load_job_study
from fedward.training.architectures import load_libraries
from fedward.wire.messages import HANDLER_KEY, MESSAGE_KEY


def kit_of(fl_ctx: FLContext, startup: Path) -> Kit:
    """FLARE's simulator marks the context of its own processes. No job file or message sets that mark."""
    provisioned = fl_ctx.get_prop(FLContextKey.SECURE_MODE) or (startup / "rootCA.pem").exists()
    return SIMULATED if fl_ctx.get_prop(FLContextKey.SIMULATE_MODE) is True and not provisioned else startup


def _config_of(fl_ctx: FLContext) -> Path:
    return Path(fl_ctx.get_workspace().get_app_config_dir(fl_ctx.get_job_id()))


class _SiteExecutor(Executor):
    def __init__(self) -> None:
        super().__init__()
        self._handler: TaskHandler | None = None
        self._abort = Signal()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            # The first task reports a study that cannot be read.
            with suppress(InputError):
                load_libraries(load_job_study(_config_of(fl_ctx)))

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        self._abort = abort_signal
        if self._handler is None:
            site, workspace = fl_ctx.get_identity_name(), fl_ctx.get_workspace()
            study = load_job_study(_config_of(fl_ctx))
            prepare_flare_process(home_of(site))
            kit = kit_of(fl_ctx, Path(workspace.get_startup_kit_dir()))
            request = file.read_bytes() if (file := _config_of(fl_ctx) / REQUEST_FILE).exists() else None
            self._handler = TaskHandler(
                site, study, home_of(site), self._stop_if_aborted, kit, own_process=True, request=request
            )
        fl_ctx.set_prop(HANDLER_KEY, self._handler, private=True, sticky=False)
        return Shareable({MESSAGE_KEY: self._handler.answer(shareable[MESSAGE_KEY])})

    def _stop_if_aborted(self) -> None:
        if self._abort.triggered:
            raise RunError("The job was stopped.")


class ClassificationExecutor(_SiteExecutor):
    """Trains and evaluates a classifier on the site's own labelled pictures or volumes."""


class SegmentationExecutor(_SiteExecutor):
    """Trains and evaluates a segmentation network on the site's own images and masks."""
