# SPDX-License-Identifier: GPL-3.0-or-later
"""Variables that were meant for a playbook or a role, and that Ansible would ignore in silence."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common.yaml import yaml_load

ROOT = Path(__file__).parents[2]

# Release 0.1.0 refused a slip of these names. Its playbooks refuse no more than that, since a user's own variable may
# be one letter from a name that came later. A playbook that is not listed refuses a slip of any of its own names.
REFUSING = {
    "train": """address chdir clear clear_scope clear_targets command devices disconnect_timeout distributed
        drain_timeout engine env exclusive extra_args grace health_timeout hold_after hold_image hold_size idle_timeout
        image ipc master_port max_time method name need network on_disconnect pause pick privileged protect pull record
        secret_env servers shm_size state_dir ttl volumes wait wait_timeout hosts""",
    "hold": "devices engine image keep_free name pick size state state_dir ttl wait_timeout hosts",
    "clear": "devices grace max_used need protect remove_containers scope state_dir targets timeout hosts",
    "restore": "forget name state_dir hosts",
    "monitor": "",
    "status": "",
}

# Other words for a variable, from other tools and from our own modules. The first name that a playbook has is meant.
# Words that trainers use for themselves, such as size, dir, args, files and output, are left out for `train`.
OTHER_WORDS = {
    "devices": "gpu card device accelerator cuda_device visible_device cuda_visible_device gpu_index",
    "pick": "num_gpu n_gpu gpu_count num_device device_count num_card",
    "need size": "memory mem vram need_memory min_memory needed require free",
    "max_time ttl timeout": "timeout time_limit max_duration duration walltime max_runtime deadline",
    "ttl": "expire expiry lifetime until",
    "chdir": "cwd workdir working_dir working_directory cd pwd",
    "command": "cmd run_command entrypoint exec",
    "hold_lend": "lend",
    "hold_after": "hold hold_ttl hold_time hold_for",
    "env": "environment environ env_var",
    "secret_env": "secret env_secret",
    "volumes": "mount bind vol bind_mount",
    "image": "container docker_image img",
    "engine": "runtime container_engine",
    "extra_args": "docker_arg podman_arg container_arg engine_arg",
    "shm_size": "shm shared_memory",
    "network": "network_mode",
    "pull": "pull_policy",
    "name lease": "lease lease_name job_name name",
    "wait": "detach detached background async no_wait",
    "wait_timeout": "max_wait queue_timeout wait_time wait",
    "at": "start_at start_time begin",
    "resumable": "requeue preemptible",
    "notify": "notify_url webhook ntfy",
    "grace": "grace_period grace_time stop_timeout kill_timeout",
    "servers": "server service llm unit",
    "protect": "protected spare",
    "address": "master_addr master_address",
    "clear_scope": "scope",
    "remove_containers clear_remove_containers": "remove_container rm",
    "upload": "sync upload_dir upload_src code_dir",
    "upload_exclude": "exclude ignore upload_ignore",
    "setup": "install setup_cmd setup_command",
    "fetch paths": "download fetch_path artifact",
    "fetch_dest dest": "dest destination fetch_dir fetch_to",
    "lines": "tail",
    "run": "run_id job_id",
    "interval": "period every sample_interval frequency",
    "state_dir": "state_folder state_path state_directory",
    "hosts": "host",
    "result_file": "results_file",
}
# For the playbooks that run no trainer.
PLAINER_WORDS = {
    "need size": "size need amount",
    "ttl timeout": "time for hour minute max_time",
    "pick": "count",
    "paths": "file pattern",
    "dest": "dir folder file output out to",
    "output": "report output_dir report_dir",
    "run": "id",
    "state": "release",
    "keep_free": "leave_free keep reserve",
    "protect": "exclude keep skip",
    "remove_containers": "container",
}
_UNIT = r"_(gi?b|mi?b|bytes|s|secs?|seconds|mins?|minutes|h|hours|ids?|list)$"
_QUALIFIER = r"^(gpu|job|docker|container)_"


@cache
def _specs(folder: str) -> dict[str, Any]:
    path = ROOT / folder / "meta/argument_specs.yml"
    return dict(yaml_load(path.read_text(encoding="utf-8"))["argument_specs"]) if path.exists() else {}


def real_options(playbook: str, *, only_role: bool = False) -> dict[str, Any]:
    """The playbook's own variables, and those of the role of the same name."""
    entries = [*_specs(f"roles/{playbook}").values(), *([] if only_role else [_specs("playbooks").get(playbook)])]
    if not any(entries):
        raise AnsibleError(f"gpulease.core has no playbook or role {playbook!r}.")
    return {name: option for entry in entries if entry for name, option in entry["options"].items()}


def alike(typed: str, real: str) -> bool:
    """One other letter does not count: train_seed is no slip for train_need."""
    short, long = sorted((typed, real), key=len)
    if len(short) == len(long):
        return sorted(short) == sorted(long)
    return len(long) == len(short) + 1 and any(long[:at] + long[at + 1 :] == short for at in range(len(long)))


def _refuses(playbook: str, real: str) -> bool:
    if playbook in REFUSING:
        return real.partition("_")[2] in REFUSING[playbook].split()
    return real.startswith(playbook) or real == "gpulease_hosts"


def _key(word: str) -> str:
    return word.replace("_", "").removesuffix("s")


def _meanings(playbook: str, word: str, real: Mapping[str, str]) -> Iterator[str]:
    """What may be meant by the word after the prefix, the likeliest first. `real` has the names by their own words."""
    tables = [OTHER_WORDS] if playbook in ("train", "borrow") else [OTHER_WORDS, PLAINER_WORDS]
    bare = re.sub(_UNIT, "", word)
    for key in map(_key, (word, bare, re.sub(_QUALIFIER, "", bare))):
        yield from (name for own, name in real.items() if _key(own) == key)
        for meant, others in (pair for table in tables for pair in table.items()):
            if key in map(_key, others.split()):
                yield from (real[own] for own in meant.split() if own in real)
    for own, name in real.items():  # in a long word, one other letter is a slip too
        if len(own) == len(word) > 5 and sum(ours != theirs for ours, theirs in zip(own, word, strict=True)) == 1:
            yield name


def _likely(playbook: str, typed: str, options: Mapping[str, Any]) -> list[str]:
    """The name that was probably meant, and perhaps a second one."""
    prefix, _underscore, word = typed.partition("_")
    if prefix not in (playbook, "gpulease") or typed in ("borrow_device_ids", "borrow_job_id"):  # which the role sets
        return []
    real = {name.partition("_")[2]: name for name in options}
    meant = next(_meanings(playbook, word, real), None)
    if meant and meant == real.get("devices") and word.endswith("gpus") and "pick" in real:
        return [real["devices"], real["pick"]]  # gpus=2 is a count to most tools, and an index to ours
    return [meant] if meant else []


def check(playbook: str, variables: Mapping[str, Any], *, only_role: bool = False) -> tuple[list[str], list[str]]:
    """The refusals, and the warnings. A role inside someone's own playbook refuses nothing."""
    options = real_options(playbook, only_role=only_role)

    def is_set(name: str) -> bool:
        # hostvars has what the user set, without the roles' defaults, and without a play's own variables.
        unset: tuple[object, ...] = (None, "", [], {}, options[name].get("default"))
        return name in variables["hostvars"][variables["inventory_hostname"]] or variables.get(name) not in unset

    def is_used(name: str) -> bool:
        return any(re.search(rf"\{{[{{%].*\b{re.escape(name)}\b", str(variables.get(real))) for real in options)

    refusals, warnings = [], []
    for name in sorted(set(variables) - set(real_options(playbook))):
        typed = name.lower().replace("-", "_")
        if typed.startswith(("_", "ansible_")):
            continue
        slips = [real for real in options if alike(typed, real)]
        meant = slips[:1] or _likely(playbook, typed, options)
        if refused := [real for real in slips if _refuses(playbook, real) and not only_role and not is_set(real)]:
            own = f"If it is your own, set {refused[0]} too."
            refusals.append(f"{name} is not a variable of this playbook. Did you mean {refused[0]}? {own}")
        elif meant and not any(map(is_set, [*slips, *meant])) and not is_used(name):
            count = f" For a number of devices, set {meant[1]}." if meant[1:] else ""
            warnings.append(f"{name} is ignored: gpulease has no such variable. Did you mean {meant[0]}?{count}")
    return refusals, warnings
