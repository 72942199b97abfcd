"""Rules for the source as a whole."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULE_CACHE = re.compile(r"^(@|\w+ = )(functools\.)?(lru_)?cache\b", re.MULTILINE)


def test_no_module_has_a_cache():
    """It would outlive a run, and keep one study's data for the next."""
    files = [path for top in ("components", "admin_api", "provisioning", "cli") for path in (ROOT / top).rglob("*.py")]
    assert len(files) > 100
    assert [path.name for path in files if MODULE_CACHE.search(path.read_text())] == []


@pytest.mark.process
def test_checking_data_waits_for_no_numerical_library():
    """`import scipy` loads a submodule at its first use, and `scipy.special` takes a quarter of a second."""
    code = "import sys, fedward.data.checks.summary; sys.exit(bool({'scipy.special', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
