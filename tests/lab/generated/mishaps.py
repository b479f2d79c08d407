# SPDX-License-Identifier: GPL-3.0-or-later
"""What happens during the job. Each function returns the services whose loss it would explain."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from ..common import LabError
from .servers import MODELS
from .stage import within


class Mishap(NamedTuple):
    strike: Callable
    weight: Callable  # of a plan


def nothing(trial):
    return ()


def owner_restarts(trial):
    scene = trial.scene
    front = scene.services[scene.front]
    with contextlib.suppress(LabError):  # whether an owner can start it is not promised
        if not front.answers() and not trial.may_return:
            scene.start()
        if within(10, front.answers):
            scene.load()
    return ()


def prune(trial):
    # Podman refuses to remove a container whose network a running one shares.
    trial.host.ssh([trial.scene.engine, "container", "prune", "--force"], trial.plan.owner, check=False)
    return ()


def log_out(trial):
    trial.log_out()
    return ()


def remove_model(trial):
    scene = trial.scene
    scene.remove_model()
    # A server with one model cannot start without it, and neither can what needs that server.
    return set(scene.services) - {"bystander"} if trial.plan.server == "witness" else MODELS[:1]


def _restart(power_cut):
    def strike(trial):
        running = [name for name, service in trial.scene.services.items() if service.answers()]
        trial.log_out()
        trial.host.reboot(power_cut)
        trial.rebooted = True
        if trial.plan.borrower == "bob":  # nothing of his runs until he logs in
            trial.log_in()
        return running

    return strike


def _has_a_model_to_lose(plan):
    # Nobody can say that a manager will fail to load, or that bob's services will end once he has logged out.
    return plan.server != "vllm" and "manager" not in plan.traits and "bob's services" not in plan.neighbours


MISHAPS = {
    "nothing": Mishap(nothing, lambda plan: 10),
    "owner restarts": Mishap(owner_restarts, lambda plan: 4),
    "prune": Mishap(prune, lambda plan: 6 * ("engine" in plan.traits)),
    "logout": Mishap(log_out, lambda plan: 6 if plan.borrower == "bob" else 1),
    "model removed": Mishap(
        remove_model, lambda plan: _has_a_model_to_lose(plan) * (1 if plan.server == "witness" else 5)
    ),
    "reboot": Mishap(_restart(False), lambda plan: 1),
    "power cut": Mishap(_restart(True), lambda plan: 1),
}
