# SPDX-License-Identifier: GPL-3.0-or-later
"""The shape of the code: imports point down, hosts need only Python, and the docs list the real options."""

import ast
import graphlib
import importlib
import importlib.util
import sys
import typing

import pytest
import yaml
from ansible_collections.gpulease.core.plugins.module_utils._record import step_types
from ansible_collections.gpulease.core.plugins.module_utils._servers import reach, recognise
from ansible_collections.gpulease.core.plugins.module_utils._steps import kinds
from lab import REPO, specs

LAYERS = ["_ansible", "_daemons", "_flows", "_lease", "_steps", "_usage", "_record", "_servers", "_probe", "_system"]
UTILS = REPO / "plugins/module_utils"
SOURCES = sorted((REPO / "plugins").rglob("*.py"))
OPEN_NO_LEASE = ("gpu_fetch", "gpu_info", "gpu_run_info", "gpu_upload", "gpu_usage_info", "gpu_vram_clear")
IMPORT_LATE = {
    *("_daemons/programs", "_daemons/keeper", "_daemons/runner", "_daemons/regrowth", "_steps/hold_worker"),
    "_daemons/queue_programs",
    *("_daemons/job_meter", "_probe/nvidia", "_probe/ascend", "_usage/outputs"),  # the recorder's
    "inventory/ray",  # a function that only older ansible-core has
}


def nodes():
    return [(path, node) for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]


def imports(path):
    """Absolute names, wherever the statement stands. The collection's own start with `plugins`."""
    package = ".".join(path.relative_to(REPO).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def test_every_file_is_in_a_layer():
    assert {path.relative_to(UTILS).parts[0] for path in UTILS.rglob("*.py")} == set(LAYERS)
    assert [path.parent.name for path in UTILS.rglob("__init__.py") if path.read_text()] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_lower_ones_and_the_standard_library(layer):
    allowed = [f"plugins.module_utils.{lower}." for lower in LAYERS[LAYERS.index(layer) :]]
    allowed += ["ansible.module_utils."] if layer == "_ansible" else []
    wrong = [
        f"{path.name}: {name}"
        for path in (UTILS / layer).rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] not in sys.stdlib_module_names and not f"{name}.".startswith(tuple(allowed))
    ]
    assert not wrong


def imported_files(path):
    for name in imports(path):
        for file in (REPO / f"{part.replace('.', '/')}.py" for part in (name, name.rpartition(".")[0])):
            if name.startswith("plugins.") and file.exists():
                yield file


def test_no_import_makes_a_cycle():
    graphlib.TopologicalSorter({path: set(imported_files(path)) for path in SOURCES}).prepare()


def test_imports_are_at_the_top_unless_a_daemons_memory_depends_on_it():
    found = set()
    for path, node in nodes():
        if isinstance(node, ast.FunctionDef) and any(
            isinstance(n, (ast.Import, ast.ImportFrom)) for n in ast.walk(node)
        ):
            found.add(f"{path.parent.name}/{path.stem}")
    assert found == IMPORT_LATE


def test_nothing_is_imported_by_its_name_and_the_collector_is_left_alone():
    assert not [path for path, node in nodes() if isinstance(node, ast.Name) and node.id == "__import__"]
    tricks = ("gc", "importlib", "zipimport", "ansible.executor")
    assert not [(path, name) for path in SOURCES for name in imports(path) if name.startswith(tricks)]


def test_only_the_lease_writes_its_record():
    def is_in_a_record(node):
        while isinstance(node, ast.Subscript):
            node = node.value
        return getattr(node, "attr", getattr(node, "id", None)) == "record"

    def writes(node):
        if isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "pop", "remove", "update"):
            return is_in_a_record(node.value)
        return isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load) and is_in_a_record(node)

    assert {path for path, node in nodes() if writes(node)} == {UTILS / "_record/lease.py"}


def test_the_tables_have_every_kind_of_server_and_step():
    assert set(reach.ADAPTERS) == set(recognise.KINDS)
    typed = {typing.get_args(step.__annotations__["kind"])[0] for step in typing.get_args(step_types.Step)}
    assert {*kinds.PAUSES, *kinds.UNDOS} == typed


def shipped(path, found):
    """The files that Ansible packs with this one: all that an import statement names, and so on."""
    for file in imported_files(path):
        if file not in found:
            found.add(file)
            shipped(file, found)
    return found


@pytest.mark.parametrize("name", specs.MODULES)
def test_a_module_ships_one_flow_and_the_undos_only_if_it_can_open_a_lease(name):
    files = {str(path.relative_to(UTILS)) for path in shipped(REPO / f"plugins/modules/{name}.py", set())}
    assert "_flows/call.py" in files
    assert len([file for file in files if file.endswith("/flow.py")]) <= 1 or name == "gpu_queue"  # for its starter
    assert ("_lease/release.py" in files) == (name not in OPEN_NO_LEASE)


def documented(name):
    page = yaml.safe_load(importlib.import_module(f"{specs.PLUGINS}.modules.{name}").DOCUMENTATION)
    options = {}
    for fragment in page.get("extends_documentation_fragment", []):
        file, _unused, part = fragment.removeprefix("gpulease.core.").partition(".")
        texts = importlib.import_module(f"{specs.PLUGINS}.doc_fragments.{file}").ModuleDocFragment
        options.update(yaml.safe_load(getattr(texts, part.upper() or "DOCUMENTATION")).get("options", {}))
    for option, facts in page.get("options", {}).items():
        options[option] = {**options.get(option, {}), **facts}
    return options


def facts(options):
    return {
        name: {
            **{key: option.get(key) for key in ("type", "default", "elements", "aliases")},
            "required": option.get("required", False),
            "choices": sorted(option.get("choices", [])),
            "options": facts(option.get("options") or option.get("suboptions") or {}),
        }
        for name, option in options.items()
    }


@pytest.mark.parametrize("name", specs.MODULES)
def test_a_modules_documented_options_are_its_argument_spec(name):
    assert facts(documented(name)) == facts(specs.module_spec(name))


def test_both_job_modules_document_the_same_results():
    """The oldest ansible-core that is supported takes no RETURN from a fragment."""
    modules = (importlib.import_module(f"{specs.PLUGINS}.modules.{name}") for name in ("gpu_process", "gpu_container"))
    assert len({module.RETURN for module in modules}) == 1


def test_the_action_group_holds_every_module_that_takes_a_lease():
    assert yaml.safe_load((REPO / "meta/runtime.yml").read_text())["action_groups"]["gpu"] == specs.MODULES


@pytest.mark.parametrize("role", specs.ROLES)
def test_a_roles_defaults_are_those_of_its_argument_spec(role):
    def filled(values):
        return {name: value for name, value in values.items() if value not in (None, "", [], {})}

    options = specs.role_options(role)
    defaults = yaml.safe_load((REPO / "roles" / role / "defaults/main.yml").read_text())
    assert filled(defaults) == filled({name: option.get("default") for name, option in options.items()})
    assert set(defaults) <= set(options)
    # An empty choice of devices is an error, so those are left undefined.
    undefined = {name for name in set(options) - set(defaults) if not options[name].get("required")}
    assert undefined <= {f"{role}_devices"}
