"""Random values that are the same on every host and NumPy version: uniform draws and exactly rounded arithmetic."""

import math

import numpy as np

from ..arrays import Shape


def normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Bell-shaped values with unit variance and full mantissas: four uniform draws added, so within 3.5 of zero."""
    total = np.asarray(rng.random(shape))
    for _ in range(3):
        total += rng.random(shape)
    total -= 2.0
    total *= math.sqrt(3.0)
    return total


def spread(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Positive factors over three binades, with a mean square of one."""
    mean_square = 7 / 3 * 7
    return (1 + rng.random(shape)) * (1 << rng.integers(0, 3, shape)) / math.sqrt(mean_square)


def pick(rng: np.random.Generator, choices: np.ndarray, shape: Shape) -> np.ndarray:
    return choices.take(rng.integers(0, len(choices), shape, np.uint16))


def root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(math.fsum(float(value) * float(value) for value in values) / len(values))


def nearest_power_of_two(value: float, least: float, most: float) -> float:
    """The power of two nearest to `value` among those from `least`, itself one, to `most`."""
    nearest = math.ldexp(0.5, math.frexp(value * math.sqrt(2.0))[1])
    return max(least, min(nearest, math.ldexp(0.5, math.frexp(most)[1])))
