# SPDX-License-Identifier: GPL-3.0-or-later
"""Build what hosts are made of, once, into the cache. A step runs again only when its inputs change."""

import hashlib
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from . import models
from .common import CACHE, HERE, KEY, RAY, REPO, ROOT, LabError, call, locked

# A program that the lab needs on this machine, and its Debian package.
MACHINE = {"mmdebstrap": "mmdebstrap", "ssh": "openssh-client", "ip": "iproute2", "gcc": "gcc"}
PACKAGES = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,python3,sudo,"
    "podman,crun,uidmap,slirp4netns,passt,fuse-overlayfs,catatonit,docker.io,docker-cli,iptables,nftables,"
    "iproute2,procps,busybox-static,curl,psmisc,strace,util-linux,util-linux-extra,bsdutils,login,lsof,tmux,cron,"
    "podman-toolbox,distrobox,docker-compose"
)
# A folder each: beside llama.cpp, Ollama loads the wrong ggml and aborts.
CONDA = {
    "llm": "llama.cpp=9222=cpu*",
    "ntfy": "ntfy=2.21.0",
    "ollama": "ollama=0.24.0=cpu*",
    "python3.9": "python=3.9",
    "uv": "uv=0.12.21",
    "llama-cpp-python": "llama-cpp-python=0.3.16 llama.cpp=6191=cpu*",
}


def _digest(inputs):
    parts = (item.encode() if isinstance(item, str) else item.read_bytes() for item in inputs)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _step(name, inputs, make):
    """Have make(folder) fill CACHE/name, unless it did so from the same inputs. Returns the folder."""
    folder, stamp, digest = CACHE / name, CACHE / "stamps" / name, _digest(inputs)
    with locked(CACHE / "locks" / name):
        if not (folder.exists() and stamp.exists() and stamp.read_text() == digest):
            began = time.monotonic()
            print(f"lab: building {name}", file=sys.stderr, flush=True)
            stamp.unlink(missing_ok=True)
            # A build that was killed may have left /dev or /proc mounted in there.
            call("rm", "-rf", "--one-file-system", folder)
            make(folder)
            stamp.parent.mkdir(exist_ok=True)
            stamp.write_text(digest)
            print(f"lab: built {name} in {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return folder


def _machine():
    with locked(CACHE / "locks" / "apt"):
        missing = [package for program, package in MACHINE.items() if not shutil.which(program)]
        if missing and not shutil.which("apt-get"):
            raise LabError(f"the lab is built on Debian, and needs {', '.join(missing)}")
        if missing:
            call("apt-get", "update")
            install = ["apt-get", "install", "-y", "--no-install-recommends", "debian-archive-keyring", "libc6-dev"]
            call(*install, *missing, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})


def _mirror():
    def listed():
        return call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()

    mirrors = listed()
    if not mirrors:
        call("apt-get", "update")
        mirrors = listed()
    if not mirrors:
        raise LabError("apt knows no Debian mirror on this machine")
    return mirrors[0]


def _debian(folder):
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
    options = ["--mode=root", "--variant=minbase", f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io", *slim]
    call("unshare", "--mount", "mmdebstrap", *options, "trixie", folder, _mirror())


def _in_root(script, folder):
    """Run one of the lab's scripts inside the Debian root, with the folder as /mnt."""
    folder.mkdir()
    enter = 'mount --bind "$1" "$0/mnt" && exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin sh -euc "$2"'
    call("unshare", "--mount", "sh", "-c", enter, ROOT, folder, script.read_text())


def _conda(folder, *specs):
    if not shutil.which("micromamba"):
        raise LabError("micromamba is not on PATH: the lab takes llama.cpp, Ollama and Python from conda-forge with it")
    with locked(CACHE / "locks" / "mamba"):
        options = ["--root-prefix", CACHE / "mamba", "--override-channels", "--channel", "conda-forge"]
        call("micromamba", "create", "--yes", "--quiet", "--prefix", folder, *options, *specs)


def _key(folder):
    folder.mkdir()
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", KEY)


def _models(folder):
    folder.mkdir()
    models.write(folder / "tiny.gguf")
    models.write(folder / "tiny2.gguf")
    models.write(folder / "embed.gguf", embedding=True)


def root():
    _step("debian", [PACKAGES], _debian)
    built = str((CACHE / "stamps" / "debian").stat().st_mtime_ns)
    for name in ("provision", "images", "box"):
        script = HERE / "scripts" / name
        _step(name, [built, script], lambda folder, script=script: _in_root(script, folder))


def tools():
    _step("key", [], _key)
    _step("models", [HERE / "models.py"], _models)
    for name, spec in CONDA.items():
        _step(name, [spec], lambda folder, spec=spec: _conda(folder, *spec.split()))


def sim():
    """The simulated drivers. Each version of the sources has its own folder, so running hosts keep theirs."""
    script = HERE / "sim" / "build"
    if not script.exists():
        return None

    def make(folder):
        for old in CACHE.glob("sim-*"):
            if time.time() - old.stat().st_mtime > 86400:
                shutil.rmtree(old, ignore_errors=True)
        folder.mkdir()
        call(script, folder)

    sources = sorted(path for path in script.parent.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    folder = _step(f"sim-{_digest(sources)}", [], make)
    folder.touch()
    return folder


def ray():
    """Ray, with a Python of its own so that it runs both on this machine and in a host."""
    pins = REPO / "pins" / "ray.txt"

    def make(folder):
        _conda(folder, "python=3.11", "pip")
        call(folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--requirement", pins)

    return _step(RAY.name, [pins], make)


def wheels():
    """What `make wheels` prepares, for the hosts' own Python."""
    python = (ROOT / "usr/bin/python3").readlink().name.removeprefix("python")
    program = REPO / "tests/hardware"
    options = ["--python", python, "--machine", os.uname().machine]
    inputs = [python, REPO / "pins/train.txt", program / "wheels.py"]
    return _step("wheels", inputs, lambda folder: call(sys.executable, program, "wheels", "--wheels", folder, *options))


def build(steps=(root, tools, sim, ray)):
    umask = os.umask(0o022)
    try:
        _machine()
        with ThreadPoolExecutor(len(steps)) as pool:
            return [job.result() for job in [pool.submit(step) for step in steps]]
    finally:
        os.umask(umask)
