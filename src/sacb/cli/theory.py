"""`sacb theory`."""

import math
from typing import Annotated

import typer

import sacb
from sacb.cli import options, terminal
from sacb.cli.outputs import PlotFiles
from sacb.cli.users_code import running
from sacb.theory import Assumptions

_LEVELS_SHOWN = 13


def theory(
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help=options.SPEC_HELP)],
    smoothness: Annotated[
        float | None,
        typer.Option(
            metavar="β", help="The exponent for L and self-similarity. By default the measured one."
        ),
    ] = None,
    degree: Annotated[
        int | None, typer.Option(metavar="P", help="Test self-similarity for degrees up to P, at most 3.")
    ] = None,
    horizon: Annotated[
        int | None, options.count_option("Sets the finest level that matters. By default the problem's own.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Check a problem against the paper's assumptions.

    Measures the payoffs' Hölder exponent and constant, the margin exponent, the bounds on the contexts'
    density, and self-similarity: whether the error of polynomials on cells of side 2^−l stays above b·2^(−lβ)
    at every level l from l₀ on.

    Example: sacb theory power:smoothness=0.3 --out results
    """
    files = PlotFiles(out, "theory", overwrite) if out else None
    with running([problem]):
        found = sacb.theory.check(problem, smoothness, degree=degree, horizon=horizon, seed=seed)
    if files:
        files.write(found.plot(), found.frame())
    if as_json:
        terminal.print_json(found.record())
    else:
        terminal.say(f"{found.problem}, with a horizon of {found.horizon:,}")
        terminal.print_table(["Check", "Result", ""], _findings(found), 3)
        shown = found.errors[: max(_LEVELS_SHOWN, found.self_similarity.reach + 1)]
        terminal.say("Largest projection error over the cells of each level")
        terminal.print_table(
            ["Level", *(f"Degree {degree}" for degree in range(shown.shape[1]))],
            [[str(level), *map(terminal.figure, errors)] for level, errors in enumerate(shown)],
        )
    for text in found.notes:
        terminal.note(text)


def _findings(found: Assumptions) -> list[tuple[str, str, str]]:
    holder, margin, similarity, density = found.holder, found.margin, found.self_similarity, found.density
    fitted = (
        "Too smooth to measure." if holder.at_least else "Fitted on levels {} to {}.".format(*holder.levels)
    )
    at = f"At β = {found.smoothness:.3g}"
    alpha = {None: "cannot tell", math.inf: "unbounded"}.get(margin.exponent) or f"{margin.exponent:.2f}"
    ties = f"All arms tie at {margin.ties:.1%} of contexts." if 0.001 <= margin.ties < 1 else ""
    degrees = ", ".join(map(str, similarity.degrees))
    rows = [
        (
            "Hölder exponent β",
            f"{'at least ' * holder.at_least}{holder.exponent:.3g}",
            f"{fitted} {holder.note}",
        ),
        ("Hölder constant L", terminal.figure(found.lipschitz) or "none", f"{at}."),
        ("Margin exponent α", alpha, f"{margin.note} {ties}".strip()),
        ("Margin constant C₀", terminal.figure(margin.constant), ""),
        (
            "Bounded density",
            "yes" if density.holds else "no",
            f"From {density.low:.3g} to {density.high:.3g}. {density.note}".strip(),
        ),
        ("Self-similar", similarity.verdict, f"{at}, degree {degrees}. {similarity.note}"),
        ("Constant b", terminal.figure(similarity.b), ""),
        ("First level l₀", terminal.figure(similarity.l0), ""),
    ]
    return [row for row in rows if row[1]]
