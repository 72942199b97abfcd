import pytest

from support.cohort import write_cohort
from support.loopback import Loopback
from support.studies import PICTURES, study_of

EVERYTHING = (
    "evaluation={baselines: [local, pooled], subgroups: [sex, {age: [40, 65]}, scanner]}",
    "holdout={validation: 0.15, test: 0.4, folds: 3}",
    "intended_use=To sort <b>synthetic</b> shades | by [experts](x)",
)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("data") / "cohort")


@pytest.fixture(scope="session")
def finished(tmp_path_factory, cohort):
    """With baselines, folds and subgroups."""
    folder = tmp_path_factory.mktemp("evidence")
    return Loopback(study_of(folder, *EVERYTHING, document=PICTURES), cohort, folder).run()
