# SPDX-License-Identifier: GPL-3.0-or-later
"""make demo: the home box lends its memory for a job, loses its controller, and gets its LLM back."""

import sys

from . import REPO, Lab, story, unavailable, wait_until


def say(text):
    print(f"\n\033[1m== {text}\033[0m" if sys.stdout.isatty() else f"\n== {text}", flush=True)


def status(host):
    print(host.module("gpu_info")["summary"])


def main():
    if unavailable():
        sys.exit(unavailable())
    with Lab() as lab:
        say("A simulated 124 GiB box: llama-swap holds 80 GiB, and a llama-server started by hand 35 GiB")
        host = lab.add(name="gpu1", profile=story.PROFILE, read_only=True)
        host.load_image("busybox", "podman", "alice")
        story.install_swap(host)
        story.start_by_hand(host)
        status(host)

        say("train.yml with the callback brief, as the command runs it, for a job that needs 60 GiB")
        project = lab.folder / "project"
        project.mkdir()
        (project / "train.sh").write_text("for epoch in 1 2 3; do echo epoch $epoch; sleep 1; done; date >model\n")
        job = story.job("sh train.sh", train_upload=".", train_fetch="model")
        settings = {"env": {"ANSIBLE_STDOUT_CALLBACK": "gpulease.core.brief"}, "cwd": project}
        play = host.playbook(REPO / "train.yml", job, **settings)
        print(play.output)

        say("The same again, but the laptop dies in mid-run")
        cut = host.playbook(REPO / "train.yml", job, background=True, **settings).wait_for("epoch 1").kill()
        print(cut.output)
        wait_until(lambda: not story.leftovers(host), 90)

        say("In the morning")
        status(host)
        answers = story.completes(host, story.SWAP_PORT)
        print(f"\nllama-swap {'answers' if answers else 'does not answer'} a completion.")
        sys.exit(play.rc or not answers)


if __name__ == "__main__":
    main()
