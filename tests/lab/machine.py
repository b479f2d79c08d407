# SPDX-License-Identifier: GPL-3.0-or-later
"""A host's life: its disk, its boot, its power and its cable."""

import json
import os
import signal
import subprocess
import uuid

from . import bytecode
from .common import CACHE, HERE, KEY, ROOT, LabError, call, children, in_cgroup, remove_cgroup, start_time, wait_until

GATEWAY = "192.0.2.1"
# The clock and the kernel's modules belong to this machine, so not even root in a host may change them.
DROPPED = "-sys_time,-sys_module"
# What Docker leaves to root in a container.
KEPT = (
    "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,+net_raw,+sys_chroot,"
    "+mknod,+audit_write,+setfcap"
)
# Container storage cannot lie on an overlay, so these are plain folders.
PLAIN = ("home", "root", "var/lib/docker", "var/lib/containerd", "var/lib/containers")
LINKS = {
    "usr/local/bin/llama-server": CACHE / "llm/bin/llama-server",
    "usr/local/bin/ntfy": CACHE / "ntfy/bin/ntfy",
    "usr/local/bin/ollama": CACHE / "ollama/bin/ollama",
    "usr/local/bin/uv": CACHE / "uv/bin/uv",
    "opt/lab/llama-cpp-python": CACHE / "llama-cpp-python",
    "opt/lab/python3.9": CACHE / "python3.9",
    "opt/lab/ray": CACHE / "ray",
}
# What Debian starts at every boot or login, and no test needs.
MASKED = (
    "system-environment-generators/60-flatpak-system-only",
    "user-environment-generators/60-flatpak",
    "user-generators/systemd-xdg-autostart-generator",
    *(f"system-generators/systemd-{name}-generator" for name in ("debug", "getty", "gpt-auto", "run", "ssh", "tpm2")),
    *(f"system/systemd-{name}.service" for name in ("random-seed", "remount-fs", "tmpfiles-setup-dev-early")),
    *(f"user/gpg-agent{kind}.socket" for kind in ("", "-browser", "-extra", "-ssh")),
    *(f"user/{name}.socket" for name in ("dirmngr", "keyboxd", "ssh-agent")),
)


class Machine:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self.folder = lab.folder / "hosts" / name
        self.cgroup = lab.cgroup / f"host-{name}"
        self.spec = json.loads((self.folder / "spec.json").read_text())
        self.address = self.spec["address"]
        self.pod = self.spec.get("pod", False)
        self._port = f"port{self.spec['number']}"
        self._launcher = None

    def __repr__(self):
        return f"<host {self.name} of lab {self.lab.name}>"

    @property
    def pid(self):
        """The number on this machine of the host's first process, or None while the host is off."""
        path = self.folder / "init.json"
        pid, started = json.loads(path.read_text()) if path.exists() else (None, None)
        return pid if started and start_time(pid) == started else None

    def make_disk(self):
        files = {
            "etc/hostname": self.name,
            "etc/machine-id": uuid.uuid4().hex,
            "etc/resolv.conf": "nameserver 127.0.0.1",
            "etc/ssh/authorized_keys": KEY.with_suffix(".pub").read_text().strip(),
            "etc/lab.env": f"PROFILE={self.spec['profile'] or ''}\nREAD_ONLY={'/usr /etc' * self.spec['read_only']}",
        }
        if self.pod:
            files["etc/lab-pod"] = (HERE / "scripts/pod").read_text()
        links = {**LINKS, **{f"etc/systemd/{name}": "/dev/null" for name in MASKED}}
        if hook := self.spec["bytecode_hook"]:
            links[hook] = f"/opt/lab/bytecode/{bytecode.HOOK}"
        upper, umask = self.folder / "upper", os.umask(0o022)
        for path in (*files, *links):
            (upper / path).parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            (upper / path).write_text(text + "\n")
        for path, target in links.items():
            (upper / path).symlink_to(target)
        for path in PLAIN:
            (self.folder / "plain" / path).mkdir(parents=True)
        os.umask(umask)
        call("cp", "-a", ROOT / "home", ROOT / "root", self.folder / "plain")
        for path in self.spec["shared"]:
            shared = self.lab.folder / "shared" / path.lstrip("/")
            shared.parent.mkdir(parents=True, exist_ok=True)
            if not shared.exists() and (ROOT / path.lstrip("/")).is_dir():
                call("cp", "-aT", ROOT / path.lstrip("/"), shared)
            elif not shared.exists():
                call("mkdir", "-p", "-m", "1777", shared)

    def _mounts(self):
        writable = {f"/{path}": self.folder / "plain" / path for path in PLAIN}
        writable.update({path: self.lab.folder / "shared" / path.lstrip("/") for path in self.spec["shared"]})
        fixed = {
            "/etc/hosts": self.lab.folder / "etc-hosts",
            "/opt/lab/models": CACHE / "models",
            "/opt/lab/images": CACHE / "images",
            "/opt/lab/bytecode": bytecode.FOLDER,
            "/opt/lab/box": CACHE / "box",
            "/opt/lab/llm": CACHE / "llm",
            "/opt/lab/sim": HERE / "sim",
            "/opt/lab/sim-build": self.spec["sim_build"],
            "/opt/lab/servers": HERE / "servers",
            # What conda installs knows its own path.
            **{
                CACHE / name: CACHE / name
                for name in ("llm", "ntfy", "ollama", "python3.9", "ray", "uv", "llama-cpp-python")
            },
        }
        for mode, mounts in (("rw", writable), ("ro", fixed)):
            for target, source in mounts.items():
                if source and os.path.exists(source):
                    yield from (f"{mode}:{source}", target)

    def power_on(self):
        """Begin to boot, and return at once."""
        self.power_cut()
        settings = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "NAME": self.name,
            "ROOT": str(ROOT),
            "ADDRESS": self.address,
            "GATEWAY": GATEWAY,
            "MAC": f"02:00:00:00:00:{self.spec['number']:02x}",
            "PORT": self._port,
            "SWITCH": f"/proc/{self.lab.switch}/ns/net",
            "DROPPED": DROPPED,
            "KEPT": KEPT,
        }
        # Reading /proc/net/tcp walks the whole machine's table, unless the network's parent gave it one (Linux 6.1).
        own_table = 'echo 512 >/proc/sys/net/ipv4/tcp_child_ehash_entries; exec "$@"'
        unshare = ["unshare", "--net", "sh", "-c", own_table, "sh"]
        unshare += ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--fork"]
        with open(self.folder / "boot.log", "w") as log:
            self._launcher = subprocess.Popen(
                in_cgroup(self.cgroup, [*unshare, "sh", HERE / "scripts" / "boot", *self._mounts()]),
                cwd=self.folder,
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_booted(self):
        def first_process():
            if self._launcher.poll() is not None:
                raise LabError(f"{self.name} did not boot:\n{(self.folder / 'boot.log').read_text()}")
            signs = ("host/boot_id", "sshd.pid" if self.pod else "systemd/private")
            for pid in children(self._launcher.pid):
                if all(os.path.exists(f"/proc/{pid}/root/run/{sign}") for sign in signs):
                    # A pod's machine starts its driver, and then the pod.
                    return children(pid)[-1] if self.pod else pid
            return None

        pid = wait_until(first_process, 120, f"{self.name} to boot", 0.02)
        (self.folder / "init.json").write_text(json.dumps([pid, start_time(pid)]))
        if self.pod:
            return
        # A start joins the job that the boot has queued, and so waits for it.
        ready = "systemctl start lab-setup ssh systemd-logind $(cd /var/lib/systemd/linger; id -u * | sed s/^/user@/)"
        try:
            call(*self.enter(["sh", "-c", ready]), timeout=120)
        except LabError as error:
            journal = call(*self.enter(["journalctl", "--boot", "--lines=40", "--unit=lab-setup", "--unit=ssh"]))
            raise LabError(f"{self.name} did not boot:\n{journal}") from error

    def enter(self, argv):
        """A command line that runs argv as root in the host."""
        pid = self.pid
        if pid is None:
            raise LabError(f"{self.name} is off")
        inside = ["nsenter", "--target", pid, "--all", "/usr/bin/setpriv", "--bounding-set"]
        cgroup, capabilities = (self.cgroup, KEPT) if self.pod else (self.cgroup / "lab", DROPPED)
        return in_cgroup(cgroup, [*inside, capabilities, "env", "-i", "PATH=/usr/sbin:/usr/bin", *argv])

    def boot(self):
        self.power_on()
        self.wait_booted()

    def power_off(self):
        """Shut down cleanly."""
        if self.pid and not self.pod:
            os.kill(self.pid, signal.SIGRTMIN + 4)
            wait_until(lambda: self.pid is None, 240, f"{self.name} to shut down")
        self.power_cut()

    def power_cut(self):
        """Kill every process at once. Files keep what was written to them, flushed or not."""
        if not self.cgroup.exists():
            return
        remove_cgroup(self.cgroup)
        if self._launcher:
            self._launcher.wait()
        self.logout()
        # The kernel frees a network namespace late, and the next boot needs the port's name.
        subprocess.run(self.lab.enter(["ip", "link", "delete", self._port]), check=False, capture_output=True)

    def reboot(self, power_cut=False):
        if not power_cut:
            self.power_off()
        self.boot()

    def unplug(self):
        """Make the link go silent: packets are lost, and nobody is told."""
        call(*self.lab.enter(["ip", "link", "set", self._port, "nomaster"]))

    def plug(self):
        call(*self.lab.enter(["ip", "link", "set", self._port, "master", "br0"]))

    def logout(self, user="*"):
        """Close the controller's shared SSH connections, which ends their login sessions."""
        for path in self.lab.folder.glob(f"ssh/{user}@{self.name}"):
            subprocess.run(["ssh", "-F", "none", "-S", path, "-O", "exit", self.name], check=False, capture_output=True)
