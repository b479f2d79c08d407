# SPDX-License-Identifier: GPL-3.0-or-later
"""Record all that the product's parsers read of a driver, and play it to them again on any machine."""

import contextlib
import os
import re
import sys
from unittest import mock

from . import product
from .product._probe import amd, ascend, npu_smi, nvidia, nvidia_smi, walk
from .product._system import commands, files

# Other paths count as absent, so no process's name or arguments are kept.
PUBLIC = ("/sys/", "/dev", "/proc/meminfo", "/proc/vmstat", "/proc/driver/")
# In nvidia-smi's XML: what tells whose machine it is, and what is only long.
_TELLING = "serial|chassis_serial_number|pdi|clusterUuid|gpu_fabric_guid|process_name"
_LONG = "supported_clocks|accounted_processes"
_TOOL_SECONDS = 60


def without_names(text):
    """A vendor tool's output, without serial numbers and the names of processes."""
    text = re.sub(rf"(?s)[ \t]*<({_TELLING}|{_LONG})>.*?</\1>\n?", "", text)
    return re.sub(r"(?m)^(\|[\d ]+\| *\d+ *\|).*(\| *\d+ *\|\s*)$", r"\1 \2", text)


def record(vendor, tape):
    """Fills `tape` as it goes, so that it also has what a parser failed on."""
    _Deck(tape, recording=True).parse(vendor)


def play(vendor, tape):
    """What the parsers make of it. Nothing of this machine is read."""
    return _Deck(tape, recording=False).parse(vendor)


class _Deck:
    """Stands between the parsers and the machine. They get only what is on the tape, also while it is recorded."""

    def __init__(self, tape, recording):
        self.tape, self.recording = tape, recording
        self.patches = contextlib.ExitStack()

    def parse(self, vendor):
        tool = {"nvidia": nvidia.tool() or "nvidia-smi", "ascend": ascend.tool() or "npu-smi"}.get(vendor)
        with self.patches:
            self._step_in()
            if vendor == "ascend":
                return npu_smi.read(tool)
            return (amd.connect() if vendor == "amd" else nvidia_smi.connect(tool, _TOOL_SECONDS))(True)

    def _step_in(self):
        probes = [module for name, module in sys.modules.items() if name.startswith(f"{product.__name__}._probe")]
        for module in (files, *probes):
            for name in {"read_bytes", "list_folder", "read_link", "run"}.intersection(vars(module)):
                self.patches.enter_context(mock.patch.object(module, name, getattr(self, name)))
        self.patches.enter_context(mock.patch.multiple(walk, walk=self.walk, number_of=self.number_of))
        self.patches.enter_context(mock.patch("os.path.exists", self.exists))

    def _answer(self, question, ask, absent=None, *, allowed=True):
        if self.recording and allowed and question not in self.tape:
            self.patches.close()
            value = ask()
            self._step_in()
            if value != absent:
                self.tape[question] = value
        return self.tape.get(question, absent)

    def _about(self, verb, path, ask, absent=None):
        return self._answer(f"{verb} {path}", ask, absent, allowed=str(path).startswith(PUBLIC))

    def read_bytes(self, path):
        def ask():
            data = files.read_bytes(path)
            return None if data is None else data.decode("latin-1")

        text = self._about("read", path, ask)
        return None if text is None else text.encode("latin-1")

    def list_folder(self, path):
        def ask():
            return [name for name in files.list_folder(path) if path != "/dev" or name.startswith("davinci")]

        return self._about("list", path, ask, [])

    def read_link(self, path):
        return self._about("link", path, lambda: files.read_link(path))

    def exists(self, path):
        return self._about("exists", path, lambda: os.path.exists(path), False)

    def run(self, argv, **options):
        def ask():
            output = commands.run(argv, **options)
            return [output.code, without_names(output.out), output.err]

        question = " ".join(["run", os.path.basename(argv[0]), *argv[1:]])
        return commands.Output(*self._answer(question, ask, [None, "", "it is not in the report"]))

    def number_of(self, path):
        return self._about("number", path, lambda: walk.number_of(path))

    def walk(self, numbers):
        """Of each DRM descriptor, only the lines about memory."""

        def ask():
            kept = re.compile(r"(?m)^(?:drm|amd)-(?!client-name).*\n?")
            found = walk.walk(numbers).openers
            return [[one.pid, [], [[n, "".join(kept.findall(text))] for n, text in one.fdinfo]] for one in found]

        return walk.Walk([walk.Opener(*fields) for fields in self._answer(f"walk {sorted(numbers)}", ask, [])], [])
