# SPDX-License-Identifier: GPL-3.0-or-later
"""Train a tiny neural network to draw a sine wave, with the standard library alone.

A step is one epoch. On SIGTERM it finishes the step, saves and exits. Started again with the same GPULEASE_RUN, it
goes on from there.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import signal
import sys
import time
import uuid
from pathlib import Path

HIDDEN, RATE = 16, 0.01
CHECKPOINT = Path("checkpoints", os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex, "tiny.json")


def save(state: dict[str, object]) -> None:
    """The last checkpoint is replaced only by one that is whole, and on the disk."""
    CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
    partial = CHECKPOINT.with_suffix(".partial")
    with partial.open("w") as file:
        json.dump(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(CHECKPOINT)
    print(f"saved at step {state['step']}", flush=True)


def main(epochs: int, save_every: int, step_time: float) -> None:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    chance = random.Random(0)
    points = [(x, math.sin(x)) for x in (chance.uniform(-math.pi, math.pi) for _point in range(400))]
    weights, biases, outputs = ([chance.gauss(0, 0.5) for _unit in range(HIDDEN)] for _row in range(3))
    done = 0
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        done, (weights, biases, outputs) = state["step"], state["model"]
        for _epoch in range(done):  # brings back both the order of the points and the random state
            chance.shuffle(points)
        print(f"resumed at step {done}", flush=True)
    for epoch in range(done + 1, epochs + 1):
        chance.shuffle(points)
        loss = 0.0
        for x, wanted in points:
            hidden = [math.tanh(weight * x + bias) for weight, bias in zip(weights, biases)]
            error = sum(output * value for output, value in zip(outputs, hidden)) - wanted
            loss += error * error / len(points)
            for unit, value in enumerate(hidden):
                slope = error * outputs[unit] * (1 - value * value)
                outputs[unit] -= RATE * error * value
                weights[unit] -= RATE * slope * x
                biases[unit] -= RATE * slope
        time.sleep(step_time)
        if epoch == 1 or epoch % max(1, epochs // 5) == 0:
            print(f"epoch {epoch:4}  loss {loss:.5f}", flush=True)
        stop = bool(signals)  # read once: a signal that comes after the decision to save waits for the next step
        if stop or (save_every and epoch % save_every == 0):
            save({"step": epoch, "model": [weights, biases, outputs]})
        if stop and epoch < epochs:
            sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", type=int, nargs="?", default=500)
    parser.add_argument("--save-every", type=int, default=0, metavar="STEPS", help="also save this often")
    parser.add_argument("--step-time", type=float, default=0, metavar="SECONDS", help="make each step this much longer")
    main(**vars(parser.parse_args()))
