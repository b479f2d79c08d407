# SPDX-License-Identifier: GPL-3.0-or-later
"""The shape of the code: imports point down, hosts need only Python, and the docs list the real options."""

import ast
import importlib
import importlib.util
import sys

import pytest
import yaml
from lab import REPO, specs

LAYERS = ["_ansible", "_daemons", "_flows", "_lease", "_steps", "_usage", "_record", "_servers", "_probe", "_system"]
UTILS = REPO / "plugins/module_utils"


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


def shipped(path, found):
    """The files that Ansible packs with this one: all that an import statement names, and so on."""
    for name in imports(path):
        for file in (REPO / f"{part.replace('.', '/')}.py" for part in (name, name.rpartition(".")[0])):
            if name.startswith("plugins.") and file.exists() and file not in found:
                found.add(file)
                shipped(file, found)
    return found


@pytest.mark.parametrize("name", specs.MODULES)
def test_a_module_ships_one_flow_and_the_undos_only_if_it_can_open_a_lease(name):
    files = {str(path.relative_to(UTILS)) for path in shipped(REPO / f"plugins/modules/{name}.py", set())}
    assert "_flows/call.py" in files
    assert len([file for file in files if file.endswith("/flow.py")]) <= 1 + (name == "gpu_hold")
    assert ("_lease/release.py" in files) == (name not in ("gpu_info", "gpu_usage_info", "gpu_vram_clear"))


def documented(name):
    page = yaml.safe_load(importlib.import_module(f"{specs.PLUGINS}.modules.{name}").DOCUMENTATION)
    options = {}
    for fragment in page.get("extends_documentation_fragment", []):
        file, _, part = fragment.removeprefix("gpulease.core.").partition(".")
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
