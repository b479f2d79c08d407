# SPDX-License-Identifier: GPL-3.0-or-later
"""LLM servers in lab hosts, and llm_pause against them."""

import io
import json
import zipfile

from . import wait_until

GIB = 1 << 30
SERVERS = "/opt/lab/servers"
TINY = "/opt/lab/models/tiny.gguf"
WHEEL = "/opt/wheels/vllm-0-py3-none-any.whl"
PRELOAD = "LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so"


def llama(port, memory="0=30G", model=f"-m {TINY}", context=512):
    """The command line of a real llama-server with simulated memory."""
    return f"env {PRELOAD} SIMGPU_MEMORY={memory} llama-server {model} --port {port} -t 1 -c {context} -np 1 --offline"


def standin(command, memory="0=30G", **env):
    settings = " ".join(f"{name}={value}" for name, value in {"SIMGPU_MEMORY": memory, **env}.items())
    return f"env {settings} {command if command.startswith('python3') else f'{SERVERS}/{command}'}"


def boxed(host, tool, port, memory="0=30G", name="llama", user="alice"):
    """Make a box of `toolbox` or `distrobox`. Returns the command line that runs the real llama-server in it."""
    return f"{host.box(tool, name, user)} {llama(port, memory)}"


def _wheel():
    """A package whose command `vllm` is the stand-in."""
    info = "vllm-0.dist-info"
    files = {
        "vllm.py": f"import sys\ndef main():\n    sys.path.append('{SERVERS}')\n"
        f"    exec(open('{SERVERS}/vllm').read(), {{'__name__': '__main__', '__file__': '{SERVERS}/vllm'}})\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: vllm\nVersion: 0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nvllm = vllm:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return data.getvalue()


def uv_vllm(host, arguments, memory="0=30G", **env):
    """The command line of `vllm ARGUMENTS` under the real uv, in an environment that uv deletes when it exits."""
    if not host.exists(WHEEL):
        host.write(WHEEL, _wheel())
    settings = " ".join(f"{name}={value}" for name, value in {"SIMGPU_MEMORY": memory, **env}.items())
    return f"env {settings} uv run --offline --no-project --with {WHEEL} vllm {arguments}"


def listening(host, *ports):
    return all(host.out(f"ss -Hltn 'sport = :{port}'") for port in ports)


def await_health(host, *ports, path="/health"):
    for port in ports:
        wait_until(lambda port=port: host.http(f"localhost:{port}{path}"), what=f"port {port} to answer")


def held(host, device=0):
    """In GiB, by the simulator's ledger."""
    return json.loads(host.out("simgpu state"))["devices"][device]["held_bytes"] / GIB


def pids(host, name):
    return [int(pid) for pid in host.out(["pgrep", "--runstates", "D,R,S", "-x", name], check=False).split()]


def call(host, module="llm_pause", **args):
    return host.call(module, **args)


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
