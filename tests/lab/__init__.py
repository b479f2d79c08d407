# SPDX-License-Identifier: GPL-3.0-or-later
"""Test hosts on one Linux machine: real systemd, sshd, podman and docker, with simulated devices."""

from .common import PYTHON39, RAY, REPO, LabError, unavailable, wait_until
from .group import Lab
from .host import Host
from .plays import Play

__all__ = ["PYTHON39", "RAY", "REPO", "Host", "Lab", "LabError", "Play", "unavailable", "wait_until"]
