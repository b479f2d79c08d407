# SPDX-License-Identifier: GPL-3.0-or-later
"""The options that modules and roles really take, for tests that hold the docs to them."""

import importlib
from unittest import mock

import yaml

from .common import REPO

PLUGINS = "ansible_collections.gpulease.core.plugins"
ROLES = sorted(path.name for path in REPO.glob("roles/*"))
# The others have only documentation: an action plugin does their work.
MODULES = sorted(path.stem for path in REPO.glob("plugins/modules/*.py") if "def main(" in path.read_text())


class _Asked(BaseException):
    pass


def module_spec(name):
    """What the module hands to AnsibleModule."""
    with mock.patch(f"{PLUGINS}.module_utils._ansible.module._Module", side_effect=_Asked) as ansible_module:
        try:
            importlib.import_module(f"{PLUGINS}.modules.{name}").main()
        except _Asked:
            return ansible_module.call_args.kwargs["argument_spec"]
    raise AssertionError(f"{name} never read its options")


def role_entries(name):
    return yaml.safe_load((REPO / "roles" / name / "meta/argument_specs.yml").read_text())["argument_specs"]


def role_options(name):
    return {option: spec for entry in role_entries(name).values() for option, spec in entry["options"].items()}
