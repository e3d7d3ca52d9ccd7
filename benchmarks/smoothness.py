"""Measure the error of `estimate_smoothness` on functions of known β, and how often its intervals hold it."""

import timeit
from functools import partial

import numpy as np

import sacb

ROWS, RUNS = 200_000, 20
ROUGH = (0.3, 0.5, 0.7, 0.9)


def power(x, beta, generator):
    return x[:, 0] ** beta


def cusp(x, beta, generator):
    return np.linalg.norm(x - generator.uniform(0.1, 0.9, x.shape[1]), axis=1) ** beta


def takagi(x, beta, generator):
    return sum(0.35 * 2 ** (-beta * level) * abs(x[:, 0] * 2**level % 1 - 0.5) for level in range(1, 17))


def blancmange(x, beta, generator):
    """Takagi's own form, with a tent as wide as the range and every tooth's foot at 0."""
    return sum(0.35 * 2 ** (-beta * k) * abs((x[:, 0] * 2**k + 0.5) % 1 - 0.5) for k in range(17))


def weierstrass(x, beta, generator, base, shifted):
    """The amplitude is drawn between 0.1 and 0.5, and the terms go on below the spacing of the rows."""
    frequencies = float(base) ** np.arange(np.log(ROWS) / np.log(base))
    phases = shifted * generator.uniform(0, 2 * np.pi, len(frequencies))
    waves = np.cos(2 * np.pi * x * frequencies + phases)
    return generator.uniform(0.1, 0.5) * waves @ frequencies**-beta


# Name, function, features, σ (None for Bernoulli), exponents, top of the range.
CASES = [
    ("x^β", power, 1, 0.05, ROUGH, 1),
    ("x^β, Bernoulli", power, 1, None, ROUGH, 1),
    ("Cusp", cusp, 1, 0.05, ROUGH, 1),
    ("Cusp in two dimensions", cusp, 2, 0.05, ROUGH, 1),
    ("Takagi, as in the problem `takagi`", takagi, 1, 0.05, ROUGH, 1),
    ("Takagi, blancmange form", blancmange, 1, 0.05, ROUGH, 1),
    ("Weierstrass, base 2", partial(weierstrass, base=2, shifted=False), 1, 0.05, ROUGH, 1),
    ("Weierstrass, base 2, random phases", partial(weierstrass, base=2, shifted=True), 1, 0.05, ROUGH, 1),
    ("Weierstrass, base 3", partial(weierstrass, base=3, shifted=False), 1, 0.05, ROUGH, 1),
    ("Weierstrass, base 3, random phases", partial(weierstrass, base=3, shifted=True), 1, 0.05, ROUGH, 1),
    ("Cusp, β = 1.5, σ = 0.01, range up to 2", cusp, 1, 0.01, (1.5,), 2),
]


def estimate(function, dim, sigma, beta, top, generator):
    x = generator.random((ROWS, dim))
    means = function(x, beta, generator)
    y = generator.random(ROWS) < means if sigma is None else generator.normal(means, sigma)
    return sacb.estimate_smoothness(x, y, smoothness=(0.1, top))


def main():
    generator = np.random.default_rng(2020)
    print("| Function | Mean absolute error for each β | Runs covered for each β | Mean width |")
    print("| --- | --- | --- | ---: |")
    coverage = []
    for name, function, dim, sigma, betas, top in CASES:
        errors, covered, widths = [], [], []
        for beta in betas:
            runs = [estimate(function, dim, sigma, beta, top, generator) for _ in range(RUNS)]
            errors.append(f"{np.mean([abs(run.smoothness - beta) for run in runs]):.3f}")
            covered.append(sum(run.interval[0] <= beta <= run.interval[1] for run in runs))
            widths += [run.interval[1] - run.interval[0] for run in runs]
        coverage += covered
        cells = [name, ", ".join(errors), ", ".join(map(str, covered)), f"{np.mean(widths):.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nThe intervals held β in {np.mean(coverage) / RUNS:.1%} of {len(coverage) * RUNS} runs.")
    for rows, dim in (15_000, 1), (ROWS, 1), (ROWS, 2):
        x = generator.random((rows, dim))
        y = generator.normal(cusp(x, 0.5, generator), 0.05)
        seconds = min(timeit.repeat(partial(sacb.estimate_smoothness, x, y), number=1, repeat=10))
        print(f"{rows:,} rows, d = {dim}: {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    main()
