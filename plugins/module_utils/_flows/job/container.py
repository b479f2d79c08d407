# SPDX-License-Identifier: GPL-3.0-or-later
"""A job in a podman or docker container."""

from __future__ import annotations

import os
import re
from typing import Any

from ..._probe.access import container_flags, numbering, variables
from ..._probe.model import Device
from ..._record import work_folder
from ..._record.jobs import Lending
from ..._record.work_folder import IN_CONTAINER
from ..._steps import work_owner
from ..._system import commands, engines, files, images, paths, processes
from ..._system.engines import LABEL
from ..._system.errors import Failure, bad_argument
from .. import options
from ..call import Call, Options
from . import flow, terms
from .terms import Job, Launch

OPTIONS: Options = {
    **terms.OPTIONS,
    "image": {"type": "str"},
    "engine": {"type": "str", "default": "auto", "choices": ["auto", *engines.NAMES]},
    "pull": {"type": "str", "default": "missing", "choices": ["missing", "always", "never"]},
    "volumes": {"type": "raw"},
    "network": {"type": "str"},
    "ipc": {"type": "str"},
    "shm_size": {"type": "raw"},
    "privileged": {"type": "bool", "default": False},
    "extra_args": {"type": "raw"},
}
_OWN_SHARED_MEMORY = ("private", "shareable")
_BUILT_IN_NETWORKS = ("host", "none", "bridge", "private", "slirp4netns", "pasta")
# Options that would fail only once the servers are paused, or take the container or a device out of the lease.
_NOT_EXTRA = {
    r"--(detach|rm|restart|replace)|-[it]*d[it]*": "the lease runs and removes the container",
    r"-it|-ti": "a job has no terminal",
    r"--gpus": "choose devices with `devices`",
    r"--name": "use the option name",
    r"--ipc": "use the option ipc",
    r"--shm-size": "use the option shm_size",
    r"--privileged": "use the option privileged",
}
_ENGINE_VARIABLES = ("PATH", "HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "XDG_RUNTIME_DIR")


def run(call: Call) -> None:
    flow.run(call, Container)


class Container:
    def __init__(self, call: Call, job: Job) -> None:
        params = call.params
        self.call, self.job = call, job
        self.image: str = (params["image"] or "").strip()
        if not self.image or self.image.startswith("-"):
            raise bad_argument("image", "give the name of an image.")
        lease = options.name(params["lease"], "lease")
        lease = work_folder.setup_lease(lease) if job.is_setup else lease
        user = "".join(c if c.isascii() and c.isalnum() else "_" for c in processes.user_name(os.geteuid()))
        self.name = job.name or f"gpulease-{user}-{lease}"
        self.volumes = [_expanded(volume) for volume in options.texts(params["volumes"], "volumes")]
        self.chdir = _folder_inside(job)
        self.work = _work_to_mount(job, self.volumes)
        self.shm_size = options.size(params, "shm_size")
        if self.shm_size and not self.shm_size.amount:
            raise bad_argument("shm_size", "it must be above 0.")
        self.extra_args = options.words(params["extra_args"], "extra_args")
        for word in self.extra_args:
            for pattern, why in _NOT_EXTRA.items():
                if re.fullmatch(pattern, word.partition("=")[0]):
                    raise bad_argument("extra_args", f"{word} is not allowed: {why}.")
        for variable in {*job.env, *job.secret_env}.intersection(variables.FOR_CONTAINERS):
            raise bad_argument("env", f"{variable} would override the lease. Choose devices with `devices`.")
        for variable in set(job.secret_env).intersection(_ENGINE_VARIABLES):
            raise bad_argument("secret_env", f"{variable} would reach the engine's client too. Put it in env.")
        self.engine: str | None = None
        self.version: str | None = None
        self.identity: dict[str, Any] = {
            "image": self.image,
            "volumes": self.volumes,
            "shm_size": self.shm_size,
            "extra_args": self.extra_args,
            **{option: params[option] or None for option in ("name", "network", "ipc", "privileged")},
        }

    def prepare(self, devices: list[Device], our_jobs: list[str]) -> None:
        for volume in self.volumes:
            _check_volume(volume)
        self._engine, self.version = images.find(self.call.params["engine"], self.image)
        self.engine = self._engine.name
        self._host = container_flags.inspect_host(self._engine, devices)
        self._check_flags(devices)
        for found in self._engine.inspect(self.name):
            named = found.get("Name", "").lstrip("/") == self.name  # and not a prefix of its id
            if named and (found["Config"].get("Labels") or {}).get(LABEL) not in our_jobs:
                advice = "It is left alone: choose another name, or remove it yourself."
                raise Failure("name_taken", f"A container {self.name} exists that is not this lease's. {advice}")
        self._pull()
        if self.job.place and (lending := self._lending()) and not self.call.check_mode:
            self.job.place.make()
            work_owner.lend(self.job.place.store, **lending)

    def _lending(self) -> Lending | None:
        if not (self.job.place and self.work):
            return None
        return Lending(name=self.job.place.name, engine=self._engine.name, image=self.image, extra_args=self.extra_args)

    def _check_flags(self, devices: list[Device]) -> None:
        flags = self._flags(devices)
        self.call.warnings += self._shown(devices)[1]
        if self.shm_size and (ipc := self.call.params["ipc"] or "private") not in _OWN_SHARED_MEMORY:
            if self.engine == "podman":
                raise bad_argument("shm_size", f"podman refuses it with ipc: {ipc}. Drop one of them.")
            self.call.warnings.append(f"shm_size has no effect with ipc: {ipc}.")
        if not self._host.has_init:
            self.call.warnings.append("podman's init is missing, so the job may ignore SIGTERM. Install catatonit.")
        if self._host.rootless:
            container_flags.require_access(devices)
        network = self.call.params["network"]
        if network and network not in _BUILT_IN_NETWORKS and ":" not in network:
            self._engine.run("network", "inspect", "--", network).require("bad_argument", f"network: {network!r}")
        if self.extra_args:  # the engine reads every option before it prints its help
            self._engine.run("run", *flags, "--help").require("bad_argument", "extra_args")

    def _pull(self) -> None:
        policy = self.call.params["pull"]
        if self.version and policy != "always":
            return
        if policy == "never":
            raise Failure("image_missing", f"{self.engine} does not have the image {self.image}, and pull is never.")
        before = self.version
        if not self.call.check_mode:
            self.version = images.pull(self._engine, self.image)
        if self.call.check_mode or self.version != before:
            self.call.changed = True
            self.call.summary.append(f"{'Would pull' if self.call.check_mode else 'Pulled'} {self.image}.")

    def _flags(self, devices: list[Device]) -> list[str]:
        params = self.call.params
        # ROCm's processes share memory through the host's IPC namespace.
        ipc = params["ipc"] or ("host" if not self.shm_size and any(d.vendor == "amd" for d in devices) else None)
        mounted = [os.path.normpath(volume.split(":")[1]) for volume in self.volumes]
        flags = container_flags.device_flags(devices, self._host, mounted)
        flags += [f"--ipc={ipc}"] if ipc else []
        if (ipc or "private") in _OWN_SHARED_MEMORY and "/dev/shm" not in mounted:
            # Only a ceiling. The engines' 64 MiB crashes data loaders; this is what the host gives itself.
            memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
            flags.append(f"--shm-size={self.shm_size.of(memory) if self.shm_size else memory // 2}")
        flags += [f"--network={params['network']}"] if params["network"] else []
        flags += ["--privileged"] if params["privileged"] else []
        flags += [f"--workdir={self.chdir}"] if self.chdir else []
        flags += [f"--volume={self.work}:{IN_CONTAINER}{':z' if self._host.selinux else ''}"] if self.work else []
        flags += [f"--volume={volume}" for volume in self.volumes]
        plain = {"PYTHONUNBUFFERED": "1", **self._shown(devices)[0]}
        flags += [f"--env={name}={value}" for name, value in plain.items()]
        flags += [f"--env={name}" for name in self.job.secret_env]  # the value comes from the client's environment
        return flags + self.extra_args

    def _shown(self, devices: list[Device]) -> tuple[dict[str, str], list[str]]:
        # A privileged container has every node, and on WSL one node is every card. Only variables keep it to its own.
        if self.call.params["privileged"] or any("/dev/dxg" in device.shared_nodes for device in devices):
            ours = variables.showing(devices, variables.present_vendors(), numbering.numbers(devices, privileged=True))
        else:
            ours = variables.CUDA_ORDER if any(device.vendor == "nvidia" for device in devices) else {}
        return variables.beside(ours, self.job.env)

    def launch(self, job_id: str, devices: list[Device]) -> Launch:
        # The runner keeps the log, bounded and without secrets, so the engine keeps none.
        ours = ["--rm", "--pull=never", "--log-driver=none", f"--name={self.name}", f"--label={LABEL}={job_id}"]
        own_pids = not any(word.partition("=")[0] == "--pid" for word in self.extra_args)
        if self._host.has_init and own_pids:  # otherwise podman would refuse to start it
            ours.append("--init")
        env = self.job.variables(job_id, IN_CONTAINER if self.work else None)
        argv = [files.which(self._engine.name) or self._engine.name, "run", *ours]
        argv += [*(f"--env={name}={value}" for name, value in env.items()), *self._flags(devices)]
        if self.job.is_setup:  # the image's own entry point may be the trainer
            argv += [f"--entrypoint={self.job.command[0]}", self.image, *self.job.command[1:]]
        else:
            argv += [self.image, *self.job.command]
        results = _on_host(self.chdir, [*self.volumes, *([f"{self.work}:{IN_CONTAINER}"] if self.work else [])])
        client_env = {**commands.clean_environment(), **self.job.secret_env}
        return Launch(argv, client_env, "/", results or self.work, self._lending())

    def describe(self) -> str:
        where = f"{self.image} with {self.engine}"
        return f"{self.job.shown_command} (in {where})" if self.job.command else where

    def is_up(self, job_id: str) -> bool:
        return bool(self._engine.containers(f"label={LABEL}={job_id}", "status=running"))

    def succeeds(self, command: list[str], timeout: float) -> bool:
        return self._engine.run("exec", self.name, *command, timeout=timeout).ok


def _expanded(volume: str) -> str:
    source, colon, rest = volume.partition(":")
    return paths.expanded(source) + colon + rest


def _folder_inside(job: Job) -> str | None:
    if job.chdir and job.chdir.startswith("~"):
        raise bad_argument(
            "chdir", f"{job.chdir!r} is a path in the container, whose home is not known. Give all of it."
        )
    return os.path.normpath(os.path.join(IN_CONTAINER, job.chdir or "")) if job.place else job.chdir


def _work_to_mount(job: Job, volumes: list[str]) -> str | None:
    """A volume of the user's at /work stands in for the work folder, unless that would hide an upload."""
    if job.place is None:
        return None
    if not any(os.path.normpath([*volume.split(":"), ""][1]) == IN_CONTAINER for volume in volumes):
        return job.place.path
    if job.place.upload:
        raise bad_argument("volumes", f"the upload goes to {IN_CONTAINER}. Mount yours elsewhere, or upload nothing.")
    return None


def _on_host(folder: str | None, volumes: list[str]) -> str | None:
    """Where a folder of the container lies on the host, by the deepest mount that has it."""
    mounts = {os.path.normpath(volume.split(":")[1]): volume.split(":")[0] for volume in volumes}
    target = max((one for one in mounts if f"{folder}/".startswith(f"{one}/")), key=len, default=None)
    if folder is None or target is None or not mounts[target].startswith("/"):
        return None
    return os.path.normpath(os.path.join(mounts[target], os.path.relpath(folder, target)))


def _check_volume(volume: str) -> None:
    source, *rest = volume.split(":")
    if [part.startswith("/") for part in rest] not in ([True], [True, False]) or not source:
        advice = "Give several as a list, or one on each line."
        raise bad_argument("volumes", f"{volume!r} is not like /on/the/host:/in/the/container[:ro]. {advice}")
    if not source.startswith("/") and ("/" in source or not source[0].isalnum()):
        raise bad_argument("volumes", f"{source!r} is not an absolute path. Begin it with / or ~/ ($ is not expanded).")
    if source.startswith("/"):
        try:
            os.stat(source)
        except PermissionError:
            pass  # docker's daemon may see what we cannot
        except OSError:
            raise Failure("path_missing", f"volumes: {source} does not exist on the host.") from None
