"""Runs a prepared simulation, and leaves its results in the output folder however it ends."""

import shutil
import threading
import time
from collections.abc import Callable
from importlib import import_module

from fedward.errors import RunError
from fedward.evaluation.fairness import assess_fairness
from fedward.evaluation.record import RunRecord
from fedward.machine.logs import ERROR_LOG, last_line
from fedward.report.run_page import write_views
from fedward.server.checkpoint import complete_ledger
from fedward.simulation.preparation import Simulation
from fedward.simulation.simulator import FLARE_LOG, Simulator
from fedward.site.simulated import simulated_homes, simulated_run_folders, sites_folder
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE, Ended, Fairness, Ledger, Trouble
from fedward.storage.retention import prune_runs

_WATCH_SECONDS = 0.2
_START_SECONDS = 300


class StoppedError(RunError):
    """Whoever follows the run's progress may raise this, to end it for a stated cause."""


def run_simulation(
    simulator: Simulator, simulation: Simulation, on_progress: Callable[[RunRecord], None] = lambda record: None
) -> RunRecord:
    """Raises `RunError` unless the run finished."""
    record = RunRecord(simulation.out)
    earlier = len(record.rows)
    ending = Ended(status="aborted", cause="The run was interrupted.")
    try:
        with simulator.running(simulation):
            # The report needs matplotlib, which can load while the sites train.
            threading.Thread(target=import_module, args=["fedward.report.drawing"]).start()
            started = time.monotonic()
            while len(record.rows) == earlier or not record.ending:
                time.sleep(_WATCH_SECONDS)
                fault = simulator.fault()
                record.refresh()
                on_progress(record)
                if len(record.rows) == earlier and time.monotonic() - started > _START_SECONDS:
                    fault = f"FLARE's simulator did not start within {_START_SECONDS} s."
                if fault:
                    ending = Ended(status="failed", cause=fault)
                    break
    except StoppedError as stop:
        ending = Ended(status="aborted", cause=str(stop))
        raise
    finally:
        record.refresh()
        if len(record.rows) > earlier:
            ending = record.ending or ending
            _close(simulation, record, ending)
    if ending.status != "finished":
        raise RunError(f"{ending.cause}\n{_details(simulation, record)}")
    _tidy(record)
    return record


def _tidy(record: RunRecord) -> None:
    """Frees the sites' working files, and all but one copy of a model that they have in common."""
    # A site's own model finds its run's record here, wherever the run's folder goes.
    shutil.copy(record.folder / LEDGER_FILE, sites_folder(record.run).parent)
    for home in simulated_homes(record).values():
        prune_runs(home, at_site=True)
    models = [file for folder in simulated_run_folders(record).values() if (file := folder / MODEL_FILE).exists()]
    for copy in () if record.personalised() else models[1:]:
        copy.unlink()
        copy.hardlink_to(models[0])


def _close(simulation: Simulation, record: RunRecord, ending: Ended) -> None:
    """Add what the server could not write, and the views of its ledger."""
    ledger = Ledger(record.ledger.path)
    if not record.ending:
        complete_ledger(simulation.out, ledger)
        ledger.append([ending])
    if simulation.alone is not None and (test := record.test()) and (fairness := record.last(Fairness)):
        alone, lower = simulation.alone, record.study.metrics[fairness.metric].lower_is_better
        ledger.append(
            [assess_fairness(fairness.metric, test.sites, fairness.contributions, alone, record.weights(), lower)]
        )
    record.refresh()
    write_views(record)


def _details(simulation: Simulation, record: RunRecord) -> str:
    """The simulated sites are the user's own, so what a real site would keep to itself can be shown."""
    trouble = next((one for one in reversed(record.entries(Trouble)) if one.outcome != "left out"), None)
    if trouble and (log := sites_folder(simulation.run) / trouble.site / ERROR_LOG).exists():
        return f"  {last_line(log)}\nThe site's log is {log}"
    return f"FLARE's log is {simulation.out / FLARE_LOG}"
