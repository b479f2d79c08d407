# SPDX-License-Identifier: GPL-3.0-or-later
"""What a rig is given: the injector, the witness, and each module's payload just as Ansible builds it."""

import base64
import re
import shutil

from ..common import HERE, LabError, call

FOLDER = "/home/faults"
GCC = ("gcc", "-D_GNU_SOURCE", "-O1", "-Wall", "-Wno-unused-result")
MODULES = ("gpu_lease", "llm_pause", "gpu_process", "gpu_container", "gpu_hold", "gpu_info", "gpu_queue", "gpu_yield")
# Compiling is most of what a module call costs, so the host's Python does it once.
COMPILE = """
import glob, importlib.util, marshal, zipfile
for path in glob.glob("*.zip"):
    with zipfile.ZipFile(path, "a") as payload:
        for name in [name for name in payload.namelist() if name.endswith(".py")]:
            code = compile(payload.read(name), f"{path}/{name}", "exec")
            payload.writestr(name + "c", importlib.util.MAGIC_NUMBER + b"\\1" + bytes(11) + marshal.dumps(code))
"""


def folder_of(host):
    """The host's FOLDER, as this machine sees it. It lasts through a reboot."""
    return host.folder / "plain" / FOLDER.lstrip("/")


def install(host):
    """Build the kit in the lab's first host, and copy it to later ones."""
    folder, built = folder_of(host), host.lab.folder / "kit"
    if not built.exists():
        folder.mkdir()
        _compile(folder)
        _fetch_payloads(host, folder)
        shutil.copytree(folder, built)
    shutil.copytree(built, folder, dirs_exist_ok=True)
    call("chmod", "-R", "a+rwX", folder)


def compile_witness(folder):
    """Under two names: one that passes for an LLM server, and one that does not."""
    sim = HERE / "sim" / "c"
    call(*GCC, "-static", f"-I{sim}", "-o", folder / "bystander", HERE / "faults" / "witness.c", sim / "client.c")
    shutil.copy(folder / "bystander", folder / "llama-server")


def _compile(folder):
    call(*GCC, "-shared", "-fPIC", "-o", folder / "inject.so", HERE / "faults" / "inject.c")
    compile_witness(folder)
    for name in ("call.py", "job.sh"):
        shutil.copy(HERE / "faults" / name, folder)


def _fetch_payloads(host, folder):
    tasks = "".join(f"    - {{gpulease.core.{name}: {{nothing: 1}}, failed_when: false}}\n" for name in MODULES)
    text = f"- hosts: all\n  gather_facts: false\n  tasks:\n{tasks}"
    play = host.playbook(text, user="root", env={"ANSIBLE_KEEP_REMOTE_FILES": "1"})
    if play.rc:
        raise LabError(play.output)
    for name in MODULES:
        (wrapper,) = (host.folder / "plain/root").glob(f".ansible/tmp/*/AnsiballZ_{name}.py")
        (folder / f"{name}.zip").write_bytes(base64.b64decode(re.search(r"'(UEsD[^']+)'", wrapper.read_text())[1]))
    host.run(["python3", "-c", COMPILE], cwd=FOLDER)
