# SPDX-License-Identifier: GPL-3.0-or-later
"""The command `gpulease`, installed from its wheel outside the checkout, and runs of it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from .common import REPO, call, wait_until
from .plays import ANSIBLE_PLAYBOOK, shortcuts


def build(folder, kind, source=REPO):
    """`kind` is wheel or sdist."""
    call(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder, cwd=source)
    return next(folder.glob("gpulease-[0-9]*.whl" if kind == "wheel" else "gpulease-[0-9]*.tar.gz"))


def install(folder):
    """Returns the program. Its environment borrows the ansible-core under test, and has no ansible-playbook script."""
    python = ANSIBLE_PLAYBOOK.with_name("python")
    call(python, "-m", "venv", "--without-pip", folder)
    theirs = call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(theirs)
    pip = [folder / "bin/python", "-m", "pip"]
    call(*pip, "install", "--no-index", "--no-deps", "--no-compile", build(folder, "wheel"))
    return folder / "bin/gpulease"


def environment(home):
    """That of someone who has configured nothing, not even a locale. Modules are packed once, as in the lab's plays."""
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    return {"HOME": str(home), "PATH": "/usr/bin:/bin", "TMPDIR": str(home / "tmp"), **shortcuts()}


class Run:
    """One run, in a session of its own."""

    def __init__(self, argv, folder, **options):
        self.folder = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        with open(self.folder / "out", "ab") as out, open(self.folder / "err", "ab") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(argv, start_new_session=True, **{**streams, **options})

    def __repr__(self):
        return f"<gpulease rc={self.process.poll()}>\n{self.out}--- stderr\n{self.err}"

    @property
    def rc(self):
        return self.process.wait(300)

    @property
    def out(self):
        return (self.folder / "out").read_text(encoding="utf-8")

    @property
    def err(self):
        return (self.folder / "err").read_text(encoding="utf-8")

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.out, 200, lambda: f"{text!r} in {self!r}")
        assert text in self.out, self
        return self
