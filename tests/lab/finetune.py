# SPDX-License-Identifier: GPL-3.0-or-later
"""make finetune: examples/finetune on a lab host, through the command, with real torch on the CPU."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

from . import RAY, REPO, Lab, build, night, unavailable, wait_until
from .common import call
from .llm import await_health, llama

EXAMPLE = REPO / "examples/finetune"
MODEL = "distilbert/distilgpt2"
# One Python for this machine and the host, so that pip here picks the wheels that uv needs there.
PYTHON = RAY / "bin/python"
SUPPLIES = "/srv/supplies"
# No GPU, no route out, and cores that others use too, where torch's threads would wait for each other.
HERE = ["--devices", "cpu", "--need", "1GiB", "--env", "HF_HUB_OFFLINE=1", "--env", "OMP_NUM_THREADS=1"]
PORT = 8080
# Long enough to submit the run, load torch and take some steps. Give it more steps than fit in that.
FIRST_TURN = 90
DOWNLOAD = """
import sys, huggingface_hub
wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
huggingface_hub.snapshot_download(sys.argv[1], cache_dir=sys.argv[2], allow_patterns=wanted)
"""


def supplies(torch):
    """The wheels and the model, in the lab's cache: a host has no route out."""
    wanted = [torch, *tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["dependencies"]]

    def make(folder):
        pip = [PYTHON, "-m", "pip", "--quiet"]
        call(*pip, "download", "--dest", folder / "wheels", *wanted)
        with tempfile.TemporaryDirectory() as client:
            call(
                *pip, "install", "--target", client, "--no-index", "--find-links", folder / "wheels", "huggingface_hub"
            )
            call("env", f"PYTHONPATH={client}", PYTHON, "-c", DOWNLOAD, MODEL, folder / "hub")

    build.ray()
    return build._step("finetune", [MODEL, *wanted], make)


def equip(lab, host, folder):
    """As if alice had worked offline before, so that the command needs nothing that the example's README lacks."""
    call("cp", "-aT", folder, lab.folder / "shared" / SUPPLIES[1:])
    host.run(["chown", "-R", "alice", SUPPLIES])
    host.write(".config/uv/uv.toml", f'offline = true\nno-index = true\nfind-links = ["{SUPPLIES}/wheels"]\n', "alice")
    host.run(["uv", "python", "pin", "--global", PYTHON], "alice")
    host.run(f"mkdir -p .cache/huggingface && ln -s {SUPPLIES}/hub .cache/huggingface/hub", "alice")


def gpulease(lab, project, *words):
    print(f"\n== gpulease {shlex.join(words)}", flush=True)
    settings = {
        "PYTHONPATH": str(REPO / "src"),
        "ANSIBLE_SSH_COMMON_ARGS": f"-F {lab.ssh_config} -o ControlPath={lab.control_path}",
    }
    argv = lab.enter([sys.executable, "-m", "gpulease", *words])
    return subprocess.run(argv, cwd=project, env={**os.environ, **settings}, stdin=subprocess.DEVNULL, check=False)


def faults(project, steps):
    out = project / "gpulease-results/gpu1/train/out"
    if not (out / "metrics.json").exists() or not (out / "model/model.safetensors").exists():
        return [f"The model and its figures did not come back to {out}."]
    metrics = json.loads((out / "metrics.json").read_text())
    checks = {
        f"It trained for {metrics['steps']} steps, not {steps}.": metrics["steps"] == steps,
        "The loss did not fall by half.": metrics["loss_after"] < metrics["loss_before"] / 2,
        "git sees the results.": "gpulease-results" not in call("git", "-C", project, "status", "--short"),
    }
    return [fault for fault, holds in checks.items() if not holds]


def interrupted(lab, host, project, job):
    """The same job again, through a window's end, a yield and a power cut, beside a real llama-server."""
    out = project / "gpulease-results/gpu1/train/out"
    plain = json.loads((out / "metrics.json").read_text())
    shutil.rmtree(out)
    host.run("sync")
    on_the_card = ["--devices", "0", "--need", "60GiB", *HERE[4:], "--grace", "30s", "--detach", "--fetch", "out"]
    window = night.window(closes_in=30 + FIRST_TURN)
    words = ["run", "alice@gpu1", *on_the_card, "--window", window, "--setup", "uv sync"]
    if gpulease(lab, project, *words, "--", "simgpu", "hold", "@0=60G", "--", *job).returncode:
        return ["The run was refused."]
    run = wait_until(lambda: host.out(f"ls {night.STATE}/*/queue | grep -v starter"))
    night.interrupt_three_times(host, run, PORT, patience=1800)
    if gpulease(lab, project, "attach", "alice@gpu1", run).returncode:
        return ["attach failed."]
    resumed = json.loads((out / "metrics.json").read_text())
    print(f"\nUninterrupted: {plain}\nInterrupted:   {resumed}")
    same = all(resumed[key] == plain[key] for key in ("steps", "loss_after")) and resumed["resumed_from"]
    return [] if same else ["The interrupted run did not end as the uninterrupted one."]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--torch", default="torch==2.13.0", help="for pip; a CPU wheel's path saves several GB")
    parser.add_argument("--interrupt", action="store_true", help="then run it again, with three interruptions")
    given = parser.parse_args()
    if unavailable():
        sys.exit(unavailable())
    folder = supplies(given.torch)
    with Lab() as lab:
        host = lab.add(name="gpu1", profile="nvidia-1" if given.interrupt else None, shared=[SUPPLIES])
        if given.interrupt:
            host.unit("llm", llama(PORT, "0=60G"), "alice")
            await_health(host, PORT)
        equip(lab, host, folder)
        project = Path(
            shutil.copytree(EXAMPLE, lab.folder / "finetune", ignore=shutil.ignore_patterns(".venv", "gpulease-*"))
        )
        call("git", "init", "--quiet", project)
        job = ["uv", "run", "train.py", "--steps", str(given.steps)]
        done = gpulease(lab, project, "run", "alice@gpu1", *HERE, "--setup", "uv sync", "--fetch", "out", "--", *job)
        found = [f"The command exited with {done.returncode}."] if done.returncode else faults(project, given.steps)
        if given.interrupt and not found:
            found = interrupted(lab, host, project, job)
    print("\n" + ("\n".join(found) or "The loss fell, and the model and its figures came back."))
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
