# SPDX-License-Identifier: GPL-3.0-or-later
"""Show a summary as lines, under any callback."""

from __future__ import annotations

from ..plugin_utils import _parting, _screen
from ..plugin_utils._live import LocalAction, Result
from ..plugin_utils._notes import Standing

OPTIONS = {
    "registered_as": {"type": "str"},
    "msg": {"type": "str"},
    "answer": {"type": "bool", "default": True},
    "of_play": {"type": "bool", "default": False},
    "outcomes": {"type": "dict", "default": {}},
}


class ActionModule(LocalAction):
    def perform(self, args: Result) -> Result:
        _validation, args = self.validate_argument_spec(OPTIONS, required_one_of=[("registered_as", "msg")])
        result = dict(self.variables[args["registered_as"]]) if args["registered_as"] else {}
        for host, outcome in args["outcomes"].items():
            Standing(host).update(left_out=outcome.get("reason") and {key: outcome[key] for key in ("reason", "msg")})
        msg = self._to_show(result["summary"] if args["msg"] is None else args["msg"])
        if _screen.setting.brief:  # which knows what has been said
            return {"changed": False, "msg": msg, "answer": args["answer"], "of_play": args["of_play"]}
        if not _screen.hides_line_breaks():
            return {"msg": msg, "_ansible_verbose_always": True}
        if not self._task.no_log:
            _screen.say("" if args["of_play"] else self.host, msg.splitlines())
        return {"changed": False, "msg": msg}

    def _to_show(self, text: str) -> str:
        """Less what has been said as a warning, or is said as the failure. With the ways back to a job that is left."""
        facts = self.standing.read()
        elsewhere = [*facts.get("warned", []), facts.get("put_off")]
        lines = [line for line in text.split("\n") if line not in elsewhere]
        if (
            facts.get("playbook") == "train"
            and facts.get("stage") == "job"
            and (facts.get("running") or facts.get("waiting"))
        ):
            lines += _parting.ways_back([self.host], facts)
        return "\n".join(lines)
