# SPDX-License-Identifier: GPL-3.0-or-later
"""What a driver's installer leaves on a host: nodes, libraries, tools, and the engines' settings."""

import ctypes
import grp
import json
import os
import shutil
import stat
import subprocess
import sysconfig
from pathlib import Path

from . import ascend, nvidia_boards
from .profiles import SHARED_NODES

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path("/opt/lab/sim-build")
RUN = Path("/run/simgpu")
LOCAL = Path("/usr/local")
LIBRARIES = {
    "nvidia": ["libnvidia-ml.so.1", "libcuda.so.1"],
    "amd": ["libamdhip64.so.6"],
    "ascend": ["libascendcl.so"],
}
CONTAINER_LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
MS_BIND, MNT_DETACH = 4096, 2

libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind="", flags=0, options=""):
    if libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


def install(machine):
    """Safe to repeat, since a host's disk outlasts its reboot."""
    vendors = {device.vendor for device in machine.devices}
    for path, numbers in nodes(machine).items():
        group = "video" if "/card" in path else "render" if "/dri/" in path or path == "/dev/kfd" else "root"
        _node(Path(path), numbers, 0o444 if "/nvidia-caps/" in path else 0o666 if group == "root" else 0o660, group)
    show_proc_files(machine)
    tools = {"simgpu", *(["nvidia-smi"] * ("nvidia" in vendors)), *(["npu-smi"] * ("ascend" in vendors))}
    for tool in tools:
        _put(LOCAL / "bin" / tool, (BUILD / "simgpu").read_bytes(), 0o755)
    for module in (BUILD / "python").glob("*.py"):
        _put(Path(sysconfig.get_path("purelib")) / module.name, module.read_bytes())
    if "ascend" in vendors:
        _ascend_driver(machine.of("ascend"))
    _engines(machine, vendors)
    if libraries(machine):
        show_libraries(machine, hidden=())
        for name in libraries(machine):
            _link(LOCAL / "lib" / name, RUN / "lib" / name)
        subprocess.run(["/sbin/ldconfig", "-X"], check=True)


def nodes(machine):
    found = {}
    for device in machine.devices:
        found.update({**SHARED_NODES[device.vendor], **device.nodes})
        if device.vendor in ("amd", "intel"):
            found[f"/dev/dri/card{device.drm}"] = (226, device.drm)
    return found


def show_proc_files(machine):
    if files := nvidia_boards.proc_files(machine.of("nvidia")):
        mount("simgpu", "/proc/driver", "tmpfs", options="mode=755")
        for name, content in files.items():
            _put(Path("/proc/driver", name), content)


def libraries(machine):
    return [name for vendor, names in LIBRARIES.items() if machine.of(vendor) for name in names]


def show_libraries(machine, hidden):
    """The host finds each library through a link in /run, so that a fault can hide it on a read-only root."""
    for name in libraries(machine):
        if name in hidden:
            (RUN / "lib" / name).unlink(missing_ok=True)
        elif not (RUN / "lib" / name).exists():
            _link(RUN / "lib" / name, BUILD / name)


def mappable_twins(machine):
    """A descriptor of a detached tree that repeats the nodes' paths with /dev/zero's numbers.

    A node with no driver cannot be mapped. Its twin can, and shows in /proc/PID/maps under the node's own path.
    """
    tree = RUN / "twins"
    tree.mkdir()
    mount("simgpu", tree, "tmpfs")
    for path in nodes(machine):
        _node(tree / path[1:], (1, 5), 0o666, "root")
    fd = os.open(tree, os.O_PATH)
    libc.umount2(bytes(tree), MNT_DETACH)
    tree.rmdir()
    return fd


def _clear(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)


def _node(path, numbers, mode, group):
    _clear(path)
    os.mknod(path, stat.S_IFCHR, os.makedev(*numbers))
    os.chown(path, 0, grp.getgrnam(group).gr_gid)
    path.chmod(mode)


def _put(path, content, mode=0o644):
    _clear(path)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)


def _link(path, target):
    _clear(path)
    path.symlink_to(target)


def _ascend_driver(chips):
    for folder in (LOCAL / "dcmi", LOCAL / "Ascend/driver/lib64/driver", Path("/var/log/npu/slog")):
        folder.mkdir(parents=True, exist_ok=True)
    _put(LOCAL / "Ascend/driver/version.info", f"Version={ascend.VERSION}\n")
    _link(LOCAL / "Ascend/ascend-toolkit/latest/lib64/libascendcl.so", RUN / "lib/libascendcl.so")
    _put(Path("/etc/ascend_install.info"), "Driver_Install_Path_Param=/usr/local/Ascend\nDriver_Install_For_All=yes\n")
    _put(Path("/etc/hccn.conf"), "".join(f"address_{c.physical}=192.0.2.{c.physical + 1}\n" for c in chips))


def _engines(machine, vendors):
    """Wrap both OCI runtimes, so that every container reaches the ledger and `inspect` shows nothing of it."""
    for runtime in ("runc", "crun"):
        real = shutil.which(runtime, path="/usr/sbin:/usr/bin")
        if real:
            _put(LOCAL / "sbin" / runtime, f"#!/bin/sh\nreal={real}\n. {SOURCE}/oci-runtime.sh\n", 0o755)
    _put(Path("/etc/containers/containers.conf.d/simgpu.conf"), f'[engine.runtimes]\ncrun = ["{LOCAL}/sbin/crun"]\n')
    mounts = {str(RUN): RUN, str(BUILD): BUILD, f"{LOCAL}/bin/simgpu": BUILD / "simgpu"}
    # ROCm and CANN come with an image, not with the driver.
    for vendor in vendors & {"amd", "ascend"}:
        mounts.update({f"{CONTAINER_LIBRARIES}/{name}": BUILD / name for name in LIBRARIES[vendor]})
    if machine.ram:
        mounts["/proc/meminfo"] = RUN / "meminfo"
    _put(RUN / "mounts.json", json.dumps(mounts, default=str))
    if "nvidia" in vendors:
        _put(Path("/etc/cdi/nvidia.json"), json.dumps(_cdi(machine.of("nvidia")), indent=1))
        # Docker offers --gpus only if this exists. The wrapper does its work.
        _put(LOCAL / "bin/nvidia-container-runtime-hook", "#!/bin/sh\n", 0o755)


def _cdi(devices):
    def edits(paths):
        return {"deviceNodes": [{"path": path} for path in dict.fromkeys(paths)]}

    named = {"all": [path for device in devices for path in device.nodes]}
    for device in devices:
        names = [str(device.card), device.id]
        if device.mig:
            position = [d for d in devices if d.card == device.card].index(device)
            names += [f"{device.card}:{position}", device.parent["id"]]
        for name in names:
            named.setdefault(name, []).extend(device.nodes)
    files = {f"{CONTAINER_LIBRARIES}/{name}": BUILD / name for name in LIBRARIES["nvidia"]}
    files["/usr/bin/nvidia-smi"] = LOCAL / "bin/nvidia-smi"
    mounts = [{"hostPath": str(host), "containerPath": path, "options": ["ro", "bind"]} for path, host in files.items()]
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": name, "containerEdits": edits(paths)} for name, paths in named.items()],
        "containerEdits": {**edits(SHARED_NODES["nvidia"]), "mounts": mounts},
    }
