# SPDX-License-Identifier: GPL-3.0-or-later
"""Images can take an hour to arrive, so none is pulled while a server is paused."""

import pytest
from lab import story

# The lab has no registry. This one has a single image, and notes whether the server was up when it was asked.
PODMAN = """\
#!/bin/sh
[ "$1" = pull ] || exec /usr/bin/podman "$@"
pgrep -x llama-server >>/tmp/server-at-pull
case "$*" in *localhost/python) ;; *) echo manifest unknown >&2; exit 125;; esac
exec /usr/bin/podman import --change 'ENV PATH=/usr/local/bin:/usr/bin' /opt/lab/images/python.tar localhost/python
"""
TRAIN = {"train_command": "true", "train_need": "40G", "train_hold_after": "1m", "train_hold_size": "1G"}


@pytest.fixture
def box(fresh):
    host = fresh("nvidia-1")
    host.write("/usr/local/bin/podman", PODMAN, mode=0o755)
    return host, story.start_by_hand(host, size="70G")


def test_the_holds_image_is_pulled_before_anything_is_paused(box):
    host, server = box
    play = host.playbook("train.yml", {**TRAIN, "train_hold_image": "localhost/python"})
    assert play.rc == 0, play
    assert host.read("/tmp/server-at-pull").split() == [str(server.pid)]
    assert not server.alive(), "it was paused afterwards"


def test_a_missing_hold_image_is_reported_before_anything_is_paused(box):
    host, server = box
    play = host.playbook("train.yml", {**TRAIN, "train_hold_image": "localhost/absent"})
    assert play.results[-1]["result"]["reason"] == "image_missing", play
    assert server.alive()
    assert not host.exists("/home/alice/.local/state/gpulease")
