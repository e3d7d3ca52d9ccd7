"""Measure the error of `estimate_smoothness` on functions of known β, and how often its intervals hold it.

Name tables to run only those: plain, hard, held-out, speed.
"""

import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import sacb

ROWS = 200_000
ROUGH = (0.3, 0.5, 0.7, 0.9)


def power(x, beta, generator):
    return x[:, 0] ** beta


def cusp(x, beta, generator):
    return np.linalg.norm(x - generator.uniform(0.1, 0.9, x.shape[1]), axis=1) ** beta


def takagi(x, beta, generator):
    teeth = (0.35 * 2 ** (-beta * level) * abs(x * 2**level % 1 - 0.5) for level in range(1, 17))
    return sum(teeth).sum(axis=1)


def blancmange(x, beta, generator):
    """Takagi's own form, with a tent as wide as the range and every tooth's foot at 0."""
    return sum(0.35 * 2 ** (-beta * k) * abs((x[:, 0] * 2**k + 0.5) % 1 - 0.5) for k in range(17))


def weierstrass(x, beta, generator, base, shifted):
    """The amplitude is drawn between 0.1 and 0.5, and the terms go on below the spacing of the rows."""
    frequencies = float(base) ** np.arange(np.log(ROWS) / np.log(base))
    phases = shifted * generator.uniform(0, 2 * np.pi, len(frequencies))
    waves = np.cos(2 * np.pi * x * frequencies + phases)
    return generator.uniform(0.1, 0.5) * waves @ frequencies**-beta


def cusp_on_a_wave(x, beta, generator):
    return 0.3 * cusp(x, beta, generator) + 0.3 * np.sin(2 * np.pi * x[:, 0])


def cusp_on_a_trend(x, beta, generator):
    """The trend is a wave, a line, a parabola or an exponential. Both parts have random sizes."""
    along = x.mean(axis=1)
    wave = np.sin(2 * np.pi * (generator.uniform(0.5, 2) * along + generator.random()))
    trend = [wave, 4 * along, 8 * (along - 0.4) ** 2, np.exp(2 * along) / 2][generator.integers(4)]
    return generator.uniform(0.2, 1) * cusp(x, beta, generator) + generator.uniform(0.1, 0.5) * trend


def brownian(x, beta, generator, steps=2**17):
    """Fractional Brownian motion with Hurst exponent β, by circulant embedding of its increments."""
    lags = np.arange(steps + 1.0)
    covariance = (abs(lags - 1) ** (2 * beta) - 2 * lags ** (2 * beta) + (lags + 1) ** (2 * beta)) / 2
    spectrum = np.fft.hfft(covariance)[: steps + 1].clip(0)
    increments = np.fft.irfft(np.fft.rfft(generator.normal(size=2 * steps)) * np.sqrt(spectrum))[:steps]
    return np.interp(x[:, 0], np.linspace(0, 1, steps), increments.cumsum() / steps**beta)


def brownian_on_a_wave(x, beta, generator):
    return 0.5 * brownian(x, beta, generator) + 0.5 * np.sin(2 * np.pi * (x[:, 0] + generator.random()))


def chirp(x, beta, generator):
    """|t|^a sin(c / |t|^b) is Hölder with exponent a / (1 + b), and no more."""
    distance = abs(x[:, 0] - generator.uniform(0.1, 0.9))
    return distance ** (1.5 * beta) * np.sin(4 / distance**0.5)


def wavelet_series(x, beta, generator):
    """A smooth wavelet in every dyadic cell, of size side^β and with a random sign."""
    total = np.zeros(len(x))
    for level in range(15):
        place, cell = np.modf(x[:, 0] * 2**level)
        signs = generator.choice([-1, 1], 2**level)[cell.astype(int)]
        total += 2 ** (-beta * level) * signs * (4 * place * (1 - place)) ** 2 * (2 * place - 1)
    return total


def five_cusps(x, beta, generator):
    return sum(generator.uniform(-1, 1) * cusp(x, beta, generator) for _ in range(5))


def ring(x, beta, generator):
    return abs(cusp(x, 1, generator) - 0.3) ** beta


def uniform(shape, generator):
    return generator.random(shape)


def skewed(shape, generator):
    return generator.beta(2, 5, shape)


def bell(shape, generator):
    return generator.normal(0.5, 0.13, shape)


def clustered(shape, generator):
    """Four rows in five lie in six clusters, and the rest anywhere."""
    near = generator.normal(generator.choice(generator.uniform(0.1, 0.9, 6), shape), 0.025)
    return np.where(generator.random(shape) < 0.8, near, generator.random(shape))


def gaussian(x, means, generator, sigma=0.05):
    return generator.normal(means, sigma)


def bernoulli(x, means, generator):
    return generator.random(len(x)) < means


def growing(x, means, generator):
    return generator.normal(means, 0.01 + 0.2 * x[:, 0] ** 2)


def heavy_tailed(x, means, generator):
    return means + 0.03 * generator.standard_t(3, len(x))


class Family(NamedTuple):
    name: str
    function: Callable
    dim: int = 1
    design: Callable = uniform
    noise: Callable = gaussian
    betas: tuple = ROUGH
    top: float = 1


PLAIN = [
    Family("x^β", power),
    Family("x^β, Bernoulli", power, noise=bernoulli),
    Family("Cusp", cusp),
    Family("Cusp in two dimensions", cusp, dim=2),
    Family("Takagi, as in the problem `takagi`", takagi),
    Family("Takagi, blancmange form", blancmange),
    Family("Weierstrass, base 2", partial(weierstrass, base=2, shifted=False)),
    Family("Weierstrass, base 2, random phases", partial(weierstrass, base=2, shifted=True)),
    Family("Weierstrass, base 3", partial(weierstrass, base=3, shifted=False)),
    Family("Weierstrass, base 3, random phases", partial(weierstrass, base=3, shifted=True)),
    Family(
        "Cusp, β = 1.5, σ = 0.01, range up to 2",
        cusp,
        noise=partial(gaussian, sigma=0.01),
        betas=(1.5,),
        top=2,
    ),
]
HARD = [
    Family("x₁^β in two dimensions", power, dim=2),
    Family("Takagi in two dimensions", takagi, dim=2),
    Family("Cusp on a sine wave", cusp_on_a_wave),
    Family("Cusp on a random trend", cusp_on_a_trend),
    Family("Cusp on a random trend in two dimensions", cusp_on_a_trend, dim=2),
    Family("x^β, Beta(2, 5) design", power, design=skewed),
    Family("Cusp, Beta(2, 5) design", cusp, design=skewed),
    Family("Cusp, normal design", cusp, design=bell),
    Family("Fractional Brownian path", brownian),
]
# These played no part in choosing the method or its constants. Tuning on one moves it to `HARD`.
HELD_OUT = [
    Family("Chirp", chirp),
    Family("Random wavelet series", wavelet_series),
    Family("Five cusps of random sizes", five_cusps),
    Family("Fractional Brownian path on a wave", brownian_on_a_wave),
    Family("Crease along a circle, two dimensions", ring, dim=2),
    Family("Cusp, σ from 0.01 to 0.21 along x", cusp, noise=growing),
    Family("Cusp, Student's t₃ noise", cusp, noise=heavy_tailed),
    Family("Cusp, clustered design", cusp, design=clustered),
]
# Families, rows, runs for each β, seed.
TABLES = {
    "plain": (PLAIN, ROWS, 20, 2020),
    "hard": (HARD, 50_000, 25, 3021),
    "held-out": (HELD_OUT, 50_000, 25, 3022),
}


def estimate(family, beta, rows, generator):
    x = family.design((rows, family.dim), generator)
    y = family.noise(x, family.function(x, beta, generator), generator)
    return sacb.estimate_smoothness(x, y, smoothness=(0.1, family.top))


def print_table(families, rows, runs, seed):
    generator = np.random.default_rng(seed)
    print("| Function | Mean absolute error for each β | Conclusive | Of those, hold β | Their mean width |")
    print("| --- | --- | ---: | ---: | ---: |")
    for family in families:
        errors, held, widths = [], [], []
        for beta in family.betas:
            found = [estimate(family, beta, rows, generator) for _ in range(runs)]
            errors.append(f"{np.mean([abs(one.smoothness - beta) for one in found]):.3f}")
            intervals = [one.interval for one in found if one.conclusive]
            held += [low <= beta <= high for low, high in intervals]
            widths += [high - low for low, high in intervals]
        conclusive = f"{len(held)} of {runs * len(family.betas)}"
        figures = [f"{sum(held)} ({np.mean(held):.0%})", f"{np.mean(widths):.2f}"] if held else ["", ""]
        print(f"| {' | '.join([family.name, ', '.join(errors), conclusive, *figures])} |", flush=True)


def print_speed():
    generator = np.random.default_rng(0)
    for rows, dim in (15_000, 1), (ROWS, 1), (ROWS, 2):
        x = generator.random((rows, dim))
        call = partial(sacb.estimate_smoothness, x, generator.normal(cusp(x, 0.5, generator), 0.05))
        seconds = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=10))
        print(f"{rows:,} rows, d = {dim}: {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    for name in sys.argv[1:] or [*TABLES, "speed"]:
        print(f"\n{name}")
        if name == "speed":
            print_speed()
        else:
            print_table(*TABLES[name])
