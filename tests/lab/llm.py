# SPDX-License-Identifier: GPL-3.0-or-later
"""LLM servers in lab hosts, and llm_pause against them."""

import functools
import io
import json
import tarfile
from pathlib import Path

from . import REPO, wait_until

GIB = 1 << 30
MODULES, PACKAGE = "/opt/modules", "ansible_collections/gpulease/core"
SERVERS = "/opt/lab/servers"
TINY = "/opt/lab/models/tiny.gguf"
PRELOAD = "LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so"


def llama(port, memory="0=30G", model=f"-m {TINY}", context=512):
    """The command line of a real llama-server with simulated memory."""
    return f"env {PRELOAD} SIMGPU_MEMORY={memory} llama-server {model} --port {port} -t 1 -c {context} -np 1 --offline"


def standin(command, memory="0=30G", **env):
    settings = " ".join(f"{name}={value}" for name, value in {"SIMGPU_MEMORY": memory, **env}.items())
    return f"env {settings} {command if command.startswith('python3') else f'{SERVERS}/{command}'}"


def listening(host, *ports):
    return all(host.out(f"ss -Hltn 'sport = :{port}'") for port in ports)


def await_health(host, *ports, path="/health"):
    for port in ports:
        wait_until(lambda port=port: host.http(f"localhost:{port}{path}"), what=f"port {port} to answer")


def held(host, device=0):
    """In GiB, by the simulator's ledger."""
    return json.loads(host.out("simgpu state"))["devices"][device]["held_bytes"] / GIB


def pids(host, name):
    return [int(pid) for pid in host.out(["pgrep", "-x", name], check=False).split()]


@functools.cache
def _sources():
    import ansible

    archive, core = io.BytesIO(), Path(ansible.__file__).parent
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for source, name in ((core / "module_utils", "ansible/module_utils"), (REPO / "plugins", f"{PACKAGE}/plugins")):
            tar.add(source, name, filter=lambda member: None if "__pycache__" in member.name else member)
    return archive.getvalue()


def call(host, module="llm_pause", *, user="alice", check=False, **args):
    """A module over SSH with no controller, at a fraction of the cost. `host.module` also tests what Ansible ships."""
    if not host.exists(MODULES):
        host.run(f"mkdir {MODULES} && tar -xC {MODULES} --no-same-owner && chmod -R a+rX {MODULES}", stdin=_sources())
    given = json.dumps({"ANSIBLE_MODULE_ARGS": {**args, "_ansible_check_mode": check}})
    command = ["python3", "-m", f"{PACKAGE.replace('/', '.')}.plugins.modules.{module}"]
    env = {"PYTHONPATH": MODULES, "PYTHONPYCACHEPREFIX": f"/tmp/compiled-{user}"}
    run = host.ssh(command, user, check=False, stdin=given, env=env, timeout=300)
    assert run.stdout, run.stderr
    return run.json()


def pause(host, *, through_ansible=False, **args):
    result = host.module("llm_pause", **args) if through_ansible else call(host, **args)
    assert not result.get("failed"), result
    return result


def restore(host, **args):
    return pause(host, state="restored", **args)["restored"]


def hows(result):
    return {item["server"] or item["name"]: item["how"] for item in result["paused"]}


def whys(result):
    return {item["name"]: item["why"] for item in result["left"]}


def warnings(result):
    return "\n".join(map(str, result.get("warnings") or ()))


def leases(host, user="alice"):
    base = "/var/lib/gpulease" if user == "root" else f"/home/{user}/.local/state/gpulease"
    return host.out(f"ls {base}/*/leases/*/record.json", check=False).split()
