# SPDX-License-Identifier: GPL-3.0-or-later
"""The module calls of one borrow, made as the train role makes them."""

from .rig import IDLE_TIMEOUT, SECRET, servers_on

NEED = "60G"


class Borrow:
    """Each call says whether it succeeded. After one that did not, only `always` is made."""

    def __init__(self, rig, name, devices, container_job=False, idle_timeout=IDLE_TIMEOUT):
        self.rig, self.name, self.devices, self.idle_timeout = rig, name, devices, idle_timeout
        self.container_job, self.token, self.result = container_job, None, None
        self.failed = self.abandoned = False

    def _call(self, module, **args):
        if self.failed or self.abandoned:
            return False
        self.result = self.rig.call(module, lease=self.name, token=self.token, **args)
        self.failed = not self.result or bool(self.result.get("failed"))
        return not self.failed

    def acquire(self, **more):
        if self._call("gpu_lease", devices=self.devices, idle_timeout=self.idle_timeout, **more):
            self.token = self.result["token"]
        return bool(self.token)

    def pause(self, **more):
        return self._call("llm_pause", need=NEED, servers=servers_on(self.devices), **more)

    def hold(self):
        """As train_hold_after does. Its time is passed as the idle timeout is."""
        return self._call("gpu_hold", size=NEED, ttl=IDLE_TIMEOUT, after_job=True)

    def job(self, seconds=0.1, **more):
        """It needs the memory that the pause has freed."""
        module, image = "gpu_process", {}
        if self.container_job:
            module, image = "gpu_container", {"image": self.rig.image, "engine": self.rig.engine, "network": "host"}
        return self._call(module, command=job_command(seconds), secret_env={"TOKEN": SECRET}, **image, **more)

    def release(self, **more):
        return self._call("gpu_lease", state="released", **more)

    def always(self):
        self.failed = not self.token
        return self.release(keep_work=True)


def job_command(seconds):
    return ["simgpu", "hold", f"@0={NEED}", "--seconds", str(seconds)]
