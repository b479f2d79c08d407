# SPDX-License-Identifier: GPL-3.0-or-later
"""The edge between Ansible and a flow: options in, one result or one failure out."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._flows import selectors
from .._flows.call import COMMON_OPTIONS, Call, Options
from .._system.errors import Failure, explain
from .._system.text import MASK, SHORTEST_SECRET, printable

_PUBLIC_FIELDS = (*selectors.FIELDS, "user")


class _Module(AnsibleModule):  # type: ignore[misc]
    params: dict[str, Any]

    def _load_params(self) -> None:
        super()._load_params()
        # Ansible blanks a no_log value wherever it occurs, so it must never see one like "1".
        self.secret_env = self.params.get("secret_env")
        if isinstance(self.secret_env, dict):
            long_enough = [value for value in self.secret_env.values() if len(str(value)) >= SHORTEST_SECRET]
            self.params["secret_env"] = long_enough

    def fail_json(self, msg: str, **result: Any) -> None:
        # Ansible's own checks of the options end here too.
        self.params = _without_keys(self.params)
        super().fail_json(msg=msg, **{"reason": "bad_argument", "changed": False, "summary": msg, **result})

    def _log_invocation(self) -> None:
        given = self.params
        self.params = _without_keys(given)
        super()._log_invocation()
        self.params = given


def _without_keys(params: dict[str, Any]) -> dict[str, Any]:
    """For the system log and `invocation`. no_log cannot reach into a raw option."""

    def masked(value: Any) -> Any:
        if isinstance(value, dict):  # a misspelt `key` is as secret
            return {name: masked(item) if name in _PUBLIC_FIELDS else MASK for name, item in value.items()}
        if isinstance(value, list):
            return [masked(item) for item in value]
        return MASK if isinstance(value, str) and "{" in value else value

    hidden = {"notify": MASK} if params.get("notify") else {}
    return {name: masked(value) if name == "servers" else value for name, value in {**params, **hidden}.items()}


def run_module(flow: Callable[[Call], None], spec: Options) -> None:
    module = _Module(argument_spec={**COMMON_OPTIONS, **spec}, supports_check_mode=True)
    call = Call(dict(module.params), module.check_mode)
    module.params = _without_keys(module.params)
    if isinstance(module.secret_env, dict):
        call.params["secret_env"] = module.secret_env
        module.params["secret_env"] = dict.fromkeys(module.secret_env, MASK)
    failure, extra = None, {}
    try:
        flow(call)
    except Failure as error:
        failure = error
    except Exception as error:
        failure = Failure("internal_error", f"Unexpected {explain(error)}. Please report this with the -vvv output.")
        extra["exception"] = traceback.format_exc()
    for warning in dict.fromkeys(call.warnings):
        module.warn(printable(warning, 2000))
    if failure:
        call.summary.append(failure.msg)
    summary = "\n".join(printable(line, 2000) for entry in call.summary for line in entry.split("\n"))
    result = {**call.result, "changed": call.changed, "summary": summary}
    if failure:
        message = "\n".join(printable(line, 2000) for line in failure.msg.split("\n"))
        module.fail_json(message, **{**_valid(result), **_valid(failure.details), "reason": failure.reason, **extra})
    if module._diff and call.changed:
        result["diff"] = {"prepared": summary + "\n"}
    module.exit_json(**_valid(result))


def _valid(value: Any) -> Any:
    """Ansible refuses text with undecodable bytes, which process names and paths can have."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_valid(key): _valid(item) for key, item in value.items()}
    return [_valid(item) for item in value] if isinstance(value, (list, tuple)) else value
