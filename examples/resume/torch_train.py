# SPDX-License-Identifier: GPL-3.0-or-later
"""A plain torch loop that saves on SIGTERM, and resumes. Run it with python or with torchrun."""

import argparse
import os
import signal
import sys
import uuid
from pathlib import Path

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
CHECKPOINT = Path("checkpoints", os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex, "last.pt")


class Batches(torch.utils.data.Dataset):
    """A batch depends only on its step and the rank, so the step is also the place in the data."""

    def __getitem__(self, step):
        inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * RANKS + RANK))
        return inputs, inputs.sum(1, keepdim=True).sin()


def leave_group(worker):
    """torchrun signals a rank's whole process group, and a rank fails as soon as one of its loader's workers dies."""
    os.setpgrp()


def save(state):
    """The last checkpoint is replaced only by one that is whole, and on the disk."""
    CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
    partial = CHECKPOINT.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(CHECKPOINT)


def say(line):
    if RANK == 0:
        print(line, flush=True)


def train(steps, save_every, device):
    """Returns whether it got to the end."""
    signals = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))

    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1)]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    step = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT, map_location="cpu")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
        say(f"resumed at step {step}")
    forward = torch.nn.parallel.DistributedDataParallel(model) if RANKS > 1 else model

    loader = torch.utils.data.DataLoader(
        Batches(),
        batch_size=None,
        sampler=range(step, steps),
        num_workers=1,
        worker_init_fn=leave_group,
        multiprocessing_context="fork",  # not Python 3.14's fork server, which dies of SIGTERM and takes the workers
    )
    for inputs, wanted in loader:
        torch.manual_seed(step * RANKS + RANK)  # so dropout needs no saved state
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(forward(inputs.to(device)), wanted.to(device)).backward()
        optimizer.step()
        step += 1

        stop = torch.tensor(len(signals), device=device)
        if RANKS > 1:
            dist.all_reduce(stop)  # the ranks may see the signal in different steps, and must stop in the same one
        if RANK == 0 and (stop or step % save_every == 0 or step == steps):
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            say(f"saved at step {step}")
        if stop and step < steps:
            return False

    if RANK == 0:
        Path("out").mkdir(exist_ok=True)
        torch.save(model.state_dict(), "out/model.pt")
    say(f"finished at step {step}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    given = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if RANKS > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    finished = train(given.steps, given.save_every, device)
    if RANKS > 1:
        dist.barrier()  # no rank exits while the first is still saving
        dist.destroy_process_group()
    sys.exit(0 if finished else 128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
