"""A cache that belongs to a module outlives a run, and would keep one study's data for the next."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULE_CACHE = re.compile(r"^(@|\w+ = )(functools\.)?(lru_)?cache\b", re.MULTILINE)


def test_no_module_has_a_cache():
    files = [path for top in ("components", "admin_api", "provisioning", "cli") for path in (ROOT / top).rglob("*.py")]
    assert len(files) > 100
    assert [path.name for path in files if MODULE_CACHE.search(path.read_text())] == []
