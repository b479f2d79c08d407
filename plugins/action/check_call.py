# SPDX-License-Identifier: GPL-3.0-or-later
"""Refuse a playbook's call before anything is done."""

from __future__ import annotations

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.utils.display import Display

from ..module_utils._system.errors import Failure
from ..plugin_utils import _result_file, _variables
from ..plugin_utils._live import LocalAction, Result

OPTIONS = {
    "playbook": {"type": "str", "required": True},
    "changes_hosts": {"type": "bool", "default": True},
}


class ActionModule(LocalAction):
    def perform(self, args: Result) -> Result:
        _validation, args = self.validate_argument_spec(OPTIONS)
        playbook = args["playbook"]
        self.standing.begin(playbook=playbook, stage="early")
        if path := self._value("gpulease_result_file"):  # first, since any other refusal goes into it
            self.standing.update(result_file=_result_file.reserve(path))
        refusals, warnings = _variables.check(playbook, self.variables)
        for warning in warnings:
            Display().warning(warning)
        if problems := refusals or self._refused_by_role(playbook):
            raise Failure("bad_argument", " ".join(problems))
        hosts = len(self.variables["ansible_play_hosts_all"])
        if args["changes_hosts"] and hosts > 1 and not (self._value("gpulease_hosts") or self._value("ansible_limit")):
            advice = "Name the ones that you mean with --limit, or with -e gpulease_hosts=PATTERN (which can be all)."
            raise Failure("bad_argument", f"This would change {hosts} hosts. {advice}")
        return {"changed": False}

    def _value(self, name: str) -> object:
        return self._templar.template(self.variables.get(name, ""))

    def _refused_by_role(self, role: str) -> list[str]:
        """Ansible's own check of a role's arguments fails with no reason, and prints the whole spec."""
        if not (_variables.ROOT / "roles" / role).exists():
            return []
        options = _variables.real_options(role, only_role=True)
        given = self._templar.template({name: self.variables[name] for name in options if name in self.variables})
        errors = ArgumentSpecValidator(options).validate(given, validate_role_argument_spec=True).error_messages
        return [f"{error.rstrip('.')}." for error in errors]
