"""Only `fedward.flare` may use what FLARE keeps private. import-linter cannot see inside another distribution."""

import ast
from pathlib import Path

import pytest
from nvflare.apis.server_engine_spec import ServerEngineSpec

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "components" / "fedward" / "flare"
SOURCES = ("components", "admin_api", "provisioning", "cli", "benchmarks")
PUBLIC = (
    "nvflare.apis.",
    "nvflare.app_common.",
    "nvflare.app_opt.",
    "nvflare.client.",
    "nvflare.fuel.flare_api.",
    "nvflare.fuel.utils.fobs.",
    "nvflare.lighter.",
    "nvflare.recipe.",
)
# Public objects lead to private ones through these attributes.
INTERNAL_ATTRIBUTES = {"api", "communicator", "app_ctx", "RUNNER"}


def imported(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def is_engine(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "get_engine"


def private_uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    modules = [name for node in nodes for name in imported(node) if name.split(".")[0] == "nvflare"]
    yield from (name for name in modules if not f"{name}.".startswith(PUBLIC) or "._" in name)
    yield from (n.value for n in nodes if isinstance(n, ast.Constant) and "nvflare.private" in str(n.value))
    for parent in nodes if modules else ():
        if isinstance(parent, ast.Attribute):
            own = isinstance(parent.value, ast.Name) and parent.value.id == "self"
            underscored = parent.attr.startswith("_") and not parent.attr.startswith("__")
            if (underscored and not own) or parent.attr in INTERNAL_ATTRIBUTES:
                yield parent.attr
        # The engine is a private class. Only the methods of its public specification may be called, and in place.
        if any(map(is_engine, ast.iter_child_nodes(parent))) and getattr(parent, "attr", "") not in dir(
            ServerEngineSpec
        ):
            yield "get_engine()"


def test_no_other_package_uses_flares_private_parts():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*.py") if PACKAGE not in path.parents]
    assert len(files) > 100
    assert [(path.name, use) for path in files for use in private_uses(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        "from nvflare.private.admin_defs import Message",
        "from nvflare.fuel import f3",
        "run_module(f'nvflare.private.fed.app.{side}')",
        "import nvflare.apis; runner._try_to_get_task = other",
        "import nvflare.apis; session.api.close()",
        "import nvflare.apis; fl_ctx.get_engine().job_runner",
        "import nvflare.apis; engine = fl_ctx.get_engine()",
    ],
)
def test_each_kind_of_private_use_is_found(source):
    assert list(private_uses(source))


def test_every_module_of_the_package_has_a_test_file():
    modules = {path.name for path in PACKAGE.glob("[!_]*.py")}
    assert modules <= {path.name.removeprefix("test_") for path in Path(__file__).parent.iterdir()}
