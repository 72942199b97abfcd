"""A run's plan at a site. The site applies the recipe's rules itself, once, and its policy binds the result."""

from pathlib import Path

from fedward.causes import Cause
from fedward.messages import Appraise, Describe, Measure, Plan, SecureSumTask, Survey, Task
from fedward.site.policy import Policy, RefusalError
from fedward.storage import load_arrays, save_arrays
from fedward.study import Study
from fedward.study.loading import parse_study
from fedward.study.recipe import make_plan

_PLAN_FILE = "recipe.safetensors"


def study_for(task: Task, study: Study, policy: Policy, folder: Path) -> Study:
    """The study that the run goes by: as it was approved until the plan comes, and as planned from then on."""
    if not study.open_keys:
        return study
    if (file := folder / _PLAN_FILE).exists():
        if isinstance(task, Measure):
            raise RefusalError(Cause.UNPROTECTED, "The run already has its plan.")
        planned = Study.model_validate(load_arrays(file)[1]["study"])
    elif isinstance(task, Plan):
        made = make_plan(study, task.signature, task.fingerprint, task.machines)
        planned = parse_study(made.study.model_dump(mode="json"), "The plan")
    elif isinstance(task, Describe | Survey | Measure | Appraise | SecureSumTask):
        return study
    else:
        raise RefusalError(Cause.UNPROTECTED, "The run has no plan yet.")
    policy.require(planned)
    if not file.exists():
        save_arrays(file, {}, {"study": planned.model_dump(mode="json")})
    return planned
