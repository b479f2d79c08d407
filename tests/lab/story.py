# SPDX-License-Identifier: GPL-3.0-or-later
"""The home box: unified memory, a read-only root, llama-swap as a user unit, and a llama-server started by hand."""

import json
import shlex

from .common import wait_until

PROFILE = "strix-halo"
UNIT = "llama-swap.service"
SWAP_PORT, HAND_PORT = 8080, 8081
SERVER = "llama-server -m /opt/lab/models/tiny.gguf -t 1 -c 512 --offline --port"
IMAGE = "localhost/busybox"


def memory(size):
    return {"LD_PRELOAD": "/opt/lab/sim-build/libsimgpu-preload.so", "SIMGPU_MEMORY": f"0={size}"}


def install_swap(host, user="alice", size="80G", enable=True):
    model = {"cmd": f"{SERVER} ${{PORT}}", "env": [f"{name}={value}" for name, value in memory(size).items()]}
    config = {"models": {"tiny": model}, "hooks": {"on_startup": {"preload": ["tiny"]}}}
    host.write("swap.json", json.dumps(config), user)
    command = f"/opt/lab/servers/llama-swap --config %h/swap.json --listen 127.0.0.1:{SWAP_PORT}"
    host.unit(UNIT, command, user, enable=enable)
    wait_until(lambda: loaded(host), what="llama-swap to load its model")


def start_by_hand(host, user="alice", size="35G"):
    process = host.spawn(f"{SERVER} {HAND_PORT}", user, env=memory(size))
    wait_until(lambda: completes(host, HAND_PORT), what=process.output)
    return process


def loaded(host):
    answer = host.http(f"localhost:{SWAP_PORT}/running")
    return bool(answer) and [model["state"] for model in answer.json()["running"]] == ["ready"]


def completes(host, port):
    answer = host.http(f"localhost:{port}/completion", {"model": "tiny", "prompt": "hi", "n_predict": 4})
    return bool(answer) and bool(answer.json().get("content"))


def job(script, size="60G", **more):
    """Variables for train.yml: a container that holds device memory while it runs a shell script."""
    command = f"simgpu hold @0={size} -- sh -c {shlex.quote(script)}"
    return {"train_image": IMAGE, "train_need": size, "train_command": command, **more}


def leftovers(host, user="alice"):
    """Whatever a finished borrow must not leave behind."""
    script = """
        systemctl --user list-units --all --plain --no-legend 'gpulease-*' | grep -v 'gpulease-\\(server\\|boot\\)'
        podman ps --all --format '{{.Names}}'
        find ~/.config ~/.local/state -name 'gpulease-*' -o -name 'record.*' -o -name '*.spec'
        pgrep --list-full --full 'gpuleas[e]/.*/code/'
    """
    return host.out(script, user, check=False)


def await_given_back(host, user="alice"):
    wait_until(lambda: not leftovers(host, user), 90, lambda: f"these to go: {leftovers(host, user)}")
    assert loaded(host)
    assert completes(host, SWAP_PORT)


def last_receipt(host, user="alice"):
    return host.run("cat $(ls -t ~/.local/state/gpulease/*/leases/*/receipt.json | head -1)", user).json()
