# SPDX-License-Identifier: GPL-3.0-or-later
"""make trainers: interrupt the example trainers as a resumable run does, with real torch on the CPU."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import REPO, LabError, build, wait_until
from .common import call, children, start_time

PINS = ["transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6"]
EXAMPLES = REPO / "examples"
GRACE, PATIENCE = 60, 300
# What examples/finetune is given in place of a download: a tiny model, whose tokens are single bytes.
TINY_MODEL = """
import sys, tokenizers, transformers
letters = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
tokenizer = transformers.GPT2Tokenizer(vocab={letter: number for number, letter in enumerate(letters)}, merges=[])
tokenizer.save_pretrained(sys.argv[1])
config = transformers.GPT2Config(vocab_size=257, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
transformers.GPT2LMHeadModel(config).save_pretrained(sys.argv[1])
"""
SAME_WEIGHTS = """
import sys, safetensors.torch, torch
load = safetensors.torch.load_file if sys.argv[1].endswith(".safetensors") else torch.load
torch.testing.assert_close(load(sys.argv[1]), load(sys.argv[2]), rtol=0, atol=0)
"""


@dataclass
class Trainer:
    words: list  # after `python`; the number of steps follows them
    every: int  # steps between saves: enough for a signal to come before the next
    weights: str
    stopped: int = 128 + signal.SIGTERM

    @property
    def steps(self):
        return 8 * self.every


def trainers(model):
    plain = [EXAMPLES / "resume/torch_train.py", "--steps"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    pretrained = "out/model/model.safetensors"
    return {
        "tiny": Trainer([EXAMPLES / "tiny_train.py", "--step-time", "0.01"], 30, "checkpoints/{run}/tiny.json"),
        "torch": Trainer(plain, 400, "out/model.pt"),
        "torchrun": Trainer([*torchrun, *plain], 100, "out/model.pt", stopped=1),
        "transformers": Trainer([EXAMPLES / "resume/transformers_train.py", "--steps"], 50, pretrained),
        "lightning": Trainer([EXAMPLES / "resume/lightning_train.py", "--steps"], 400, "out/model.pt"),
        "finetune": Trainer([EXAMPLES / "finetune/train.py", "--model", model, "--steps"], 35, pretrained),
    }


def install(torch):
    def make(folder):
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/python", "-m", "pip", "install", "--quiet", torch, *PINS)
        call(folder / "bin/python", "-c", TINY_MODEL, folder / "model")

    return build._step("trainers", [torch, *PINS, TINY_MODEL], make)


def family(pid):
    return [pid, *(member for child in children(pid) for member in family(child))]


def is_loader(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "pt_data_worker\n"
    return False


class Start:
    """One start of a trainer. Only its process and that one's descendants are ever signalled."""

    def __init__(self, argv, folder, run, restarts):
        self.log = folder / f"{run}-{restarts}.log"
        self.known = {}
        settings = {
            "GPULEASE_RUN": run,
            "GPULEASE_RESTARTS": str(restarts),
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(GRACE),
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "TMPDIR": str(folder),
        }
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(argv, cwd=folder, env={**os.environ, **settings}, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def members(self):
        if self.process.poll() is None:
            self.known.update({pid: start_time(pid) for pid in family(self.process.pid)})
        return [pid for pid, began in self.known.items() if began and start_time(pid) == began]

    def others(self):
        return [pid for pid in self.members() if not is_loader(pid)]

    @staticmethod
    def send(number, pids):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def terminate(self):
        self.send(signal.SIGTERM, self.others())
        wait_until(lambda: not self.others(), GRACE, "the trainer to exit after SIGTERM")
        self.send(signal.SIGTERM, self.members())
        wait_until(lambda: not self.members(), GRACE, "the loader's workers to exit")

    def kill(self):
        self.send(signal.SIGKILL, self.members())
        self.process.wait()
        wait_until(lambda: not self.members(), what="the killed processes to go")

    def steps(self, verb):
        return [int(step) for step in re.findall(rf"^{verb} at step (\d+)$", self.log.read_text(), re.MULTILINE)]

    def until(self, condition, what):
        """Looks often, since a tiny checkpoint is written within milliseconds."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.expect(self.process.poll() is None and time.monotonic() < deadline, f"never came to {what}")
            time.sleep(0.0005)

    def expect(self, holds, fault):
        if not holds:
            raise LabError(f"{self.log.stem} {fault}:\n{self.log.read_text()[-3000:]}")

    def finish(self):
        """The step that it ended at, in a list that is empty if it names none."""
        self.expect(self.process.wait(PATIENCE) == 0, f"exited with {self.process.returncode}")
        return self.steps("finished") or self.steps("saved")[-1:]


def check(python, trainer, folder):
    """Both runs share a folder, so the second also shows that a run does not take another's checkpoint."""
    argv = [str(word) for word in (python, *trainer.words, trainer.steps, "--save-every", trainer.every)]
    with Start(argv, folder, "straight", 0) as start:
        start.expect(start.finish() == [trainer.steps], f"did not end at {trainer.steps}")
    expected = (folder / trainer.weights.format(run="straight")).rename(folder / Path(trainer.weights).name)
    shutil.rmtree(folder / "out", ignore_errors=True)

    story, saved, checkpoints = [], [], folder / "checkpoints/broken"
    for restarts, ending in enumerate(["TERM", "KILL", "TERM", "end"]):
        with Start(argv, folder, "broken", restarts) as start:
            start.until(lambda start=start: start.steps("saved"), "save")
            # A save may be whole just before SIGKILL, and not have been announced.
            allowed = [saved, [saved[0] + trainer.every]] if restarts == 2 else [saved]
            start.expect(start.steps("resumed") in allowed, f"did not resume at {saved}")
            story += [f"resumed at {step}" for step in start.steps("resumed")]
            if ending == "TERM":
                time.sleep(0.03)
                start.terminate()
                start.expect(start.process.wait() == trainer.stopped, f"exited with {start.process.returncode}")
                start.expect(len(start.steps("saved")) > 1, "did not save on SIGTERM")
                start.expect(start.steps("saved")[-1] % trainer.every, "made only its periodic saves")
                start.expect(not (folder / "out").exists(), "went on as if it had finished")
                story.append("TERM")
            elif ending == "KILL":
                before = set(checkpoints.iterdir())
                start.until(lambda before=before: set(checkpoints.iterdir()) - before, "begin another save")
                start.kill()
                story.append("KILL in mid-save" if len(list(checkpoints.iterdir())) > 1 else "KILL")
            else:
                start.expect(start.finish() == [trainer.steps], f"did not end at {trainer.steps}")
            saved = start.steps("saved")[-1:]

    # A run that is interrupted in its last moments is started again, although it has finished.
    with Start(argv, folder, "broken", 4) as start:
        start.expect(start.finish() in ([], [trainer.steps]), "trained on after the end")
        start.expect(not start.steps("saved"), "started over after the end")
    weights = folder / trainer.weights.format(run="broken")
    if weights.read_bytes() != expected.read_bytes():
        start.expect(weights.suffix != ".json", "ended with other weights")
        call(python, "-c", SAME_WEIGHTS, weights, expected)
    return f"{', '.join(story)}, ended at {trainer.steps} with the same weights"


def main():
    names = list(trainers(None))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(names)}")
    parser.add_argument("--torch", default="torch==2.13.0", help="for pip; a CPU wheel's path saves several GB")
    given = parser.parse_args()
    if set(given.names) - set(names):
        parser.error(f"the trainers are {', '.join(names)}")
    tools = install(given.torch)
    python = tools / "bin/python"
    installed = call(python, "-m", "pip", "list", "--format=freeze")
    print(*re.findall(r"^(?:torch|transformers|accelerate|lightning)==.*", installed, re.MULTILINE), flush=True)
    failed = False
    for name in given.names or names:
        with tempfile.TemporaryDirectory(prefix="gpulease-trainers-") as folder:
            try:
                print(f"{name}: {check(python, trainers(tools / 'model')[name], Path(folder))}", flush=True)
            except (LabError, TimeoutError, subprocess.TimeoutExpired) as error:
                failed = True
                print(f"{name} FAILED: {error}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
