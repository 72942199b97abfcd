"""What each study's model does at this site: its scores, its gain, and its worst and suspect cases."""

import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from fedward.errors import InputError
from fedward.evaluation.results import Gain
from fedward.settings import RUN_ID
from fedward.site.database import open_database
from fedward.site.own_scores import own_scores
from fedward.site.results import results_in, study_of_results
from fedward.site.state import run_folder, runs_folder
from fedward.storage.ledger import MODEL_FILE
from fedward.study import Study
from fedward.text.wording import Metric
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page
from fedward_console.console import Console, Steward, TheConsole
from fedward_console.forms import download
from fedward_console.history import note_look
from fedward_console.reviewing import Kind, review

router = APIRouter()
_BASELINES = {
    "local": "a model trained on your data alone",
    "pooled": "a model trained on all data in one place",
    "clinical": "a model of the clinical columns alone",
    "image": "a model of the images alone",
}
MEANINGS = {
    "balanced_accuracy": "The share of each class that the model gets right, averaged over the classes.",
    "macro_f1": "It is 1 if the model misses nothing and raises no false alarm.",
    "auc": "How often a case with a label is ranked above one without it. Guessing gives 0.5.",
    "kappa": "Agreement with your grades: 1 is perfect, and guessing gives 0.",
    "mae": "The average size of an error.",
    "rmse": "The size of an error, with more weight on large ones.",
    "r2": "It is 1 without errors, and 0 for a model that always gives your average.",
    "c_index": "How often the patient with the earlier event got the higher risk. Guessing gives 0.5.",
    "brier": "The average squared error of the predicted risk.",
    "dice": "The overlap of the model's mask with yours: 1 is perfect, and 0 is none.",
    "hd95": "How far the model's outline lies from yours, leaving out the worst 5% of it.",
}
"""Of the headline scores. A plugin's own go without."""


@router.get("/results")
def results_page(request: Request, console: TheConsole) -> Response:
    began, runs = _began(console), []
    for folder in runs_folder(console.home).glob("*"):
        if re.fullmatch(RUN_ID, folder.name) and results_in(folder):
            runs.append((folder.name, _study_in(folder), began.get(folder.name)))
    runs.sort(key=lambda run: (run[2].timestamp() if run[2] else 0, run[0]), reverse=True)
    return page(request, "results", runs=runs)


def _study_in(folder: Path) -> Study | None:
    """One damaged file must not hide the other runs."""
    with suppress(Exception):
        return study_of_results(folder)[0]
    return None


@router.get("/results/{run}")
def result_page(request: Request, console: TheConsole, run: str) -> Response:
    scores = own_scores(folder := _folder(console, run))
    study, target = scores.study, scores.study.target
    can_judge = study.uses_images and not target.dense and len(target.columns) < 2 and (folder / MODEL_FILE).exists()
    return page(
        request,
        "result",
        run=run,
        began=_began(console).get(run),
        scores=scores,
        study=study,
        baselines=_BASELINES,
        meanings=MEANINGS,
        verdict=_verdict,
        can_judge=can_judge,
    )


@router.post("/results/{run}/{kind}")
def find_cases(console: TheConsole, run: str, kind: Kind) -> Response:
    console.tasks.start((kind, run), "Waiting for another list of cases", partial(review, _folder(console, run), kind))
    return RedirectResponse(f"/results/{run}/{kind}", 303)


@router.get("/results/{run}/{kind}")
def cases_page(request: Request, steward: Steward, console: TheConsole, run: str, kind: Kind) -> Response:
    study = study_of_results(_folder(console, run))[0]
    if not (task := console.tasks.find((kind, run))):
        return RedirectResponse(f"/results/{run}", 303)
    if task.result:
        note_look(console, steward, f"the {kind} cases of run {run}")
    return page(request, "review", run=run, kind=kind, study=study, task=task, pictures=console.pictures)


@router.get("/results/{run}/{kind}/cases.csv")
def cases_table(steward: Steward, console: TheConsole, run: str, kind: Kind) -> Response:
    _folder(console, run)
    if not ((task := console.tasks.find((kind, run))) and task.result):
        return RedirectResponse(f"/results/{run}", 303)
    console.record(steward, "cases.download", f"the {kind} cases of run {run}")
    return download(f"{run}-{kind}.csv", task.result.table)


def _folder(console: Console, run: str) -> Path:
    if not (re.fullmatch(RUN_ID, run) and results_in(folder := run_folder(console.home, run))):
        raise RequestError(404, "This site has no test results of that run. It has not finished here, or was pruned.")
    return folder


def _began(console: Console) -> dict[str, datetime]:
    with suppress(InputError), open_database(console.home) as database:
        return {run: datetime.fromisoformat(time) for run, time in database.execute("SELECT run, time FROM runs")}
    return {}


def _verdict(metric: Metric, gain: Gain) -> str:
    """It goes by the interval, so that chance is not reported as a gain."""
    least, most = sorted(metric.sign * end for end in gain.interval)
    return "better than" if least > 0 else "worse than" if most < 0 else "not clearly different from"
