# SPDX-License-Identifier: GPL-3.0-or-later
"""Train a tiny neural network to draw a sine wave, with the standard library alone."""

from __future__ import annotations

import math
import random
import sys

HIDDEN, RATE = 16, 0.01


def main(epochs: int) -> None:
    chance = random.Random(0)
    points = [(x, math.sin(x)) for x in (chance.uniform(-math.pi, math.pi) for _point in range(400))]
    weights, biases, outputs = ([chance.gauss(0, 0.5) for _unit in range(HIDDEN)] for _row in range(3))
    for epoch in range(1, epochs + 1):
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
        if epoch == 1 or epoch % max(1, epochs // 5) == 0:
            print(f"epoch {epoch:4}  loss {loss:.5f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
