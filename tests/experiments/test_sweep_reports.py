import io
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from matplotlib.backends.backend_pdf import PdfPages

import sacb
from sacb.experiments.estimates import Mean, slope_by_run
from sacb.experiments.results import Run

HORIZONS = (100, 10_000)
SWEEP = ["sweep", "--problem", "power", "--policy", "fixed:arm=1", "--policy", "uniform", "--out", "sweep"]
SWEEP += ["--horizon", "1e3", "--horizon", "1e2", "--runs", "3"]


def made_up(regrets, problem="p", horizons=HORIZONS):
    """A sweep's results, from each policy's final regrets by run and horizon."""
    cells = {}
    for column, horizon in enumerate(horizons):
        runs = [
            Run(policy, 0, run, np.array([row[column]], dtype=float), 0.0, 0.0, None, None, False)
            for policy, rows in regrets.items()
            for run, row in enumerate(rows)
        ]
        cells[problem, horizon] = sacb.Results(problem, np.array([horizon]), runs)
    return sacb.SweepResults(cells, 0, 0, 0)


# Each run of "a" has the slope ½, and "b" loses 1, 2 and 3 more at the first horizon.
PAIR = made_up({"a": [[10, 100], [20, 200], [30, 300]], "b": [[11, 2100], [22, 2200], [33, 2300]]})


def legend_of(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def pdf_of(figure):
    figure.savefig(file := io.BytesIO(), format="pdf")
    return file.getvalue()


def test_differences_are_paired():
    expected = scipy.stats.ttest_rel([11, 22, 33], [10, 20, 30]).confidence_interval()
    first, second = PAIR.differences("a").to_dict("records")
    assert (first["policy"], first["horizon"], first["difference"]) == ("b", 100, 2)
    assert [first["low"], first["high"]] == pytest.approx(expected)
    assert (second["low"], second["high"]) == (2000, 2000)
    assert PAIR["p", 100].differences("b")["difference"].tolist() == [-2]


def test_slopes_and_their_differences():
    slopes = PAIR.slopes().set_index("policy")
    assert slopes.loc["a", ["slope", "low", "high"]].tolist() == pytest.approx([0.5] * 3)
    assert slopes.loc["b", "slope"] == pytest.approx(1)
    assert PAIR.slopes("b")["slope"].tolist() == pytest.approx([-0.5])


@pytest.mark.parametrize("shared", [0.0, 0.5])
def test_the_slopes_interval_covers_whether_or_not_a_runs_horizons_move_together(shared):
    generator, horizons = np.random.default_rng(0), np.array([1e3, 1e4, 1e6])
    noise = shared * generator.normal(size=(2000, 10, 1)) + 0.3 * generator.normal(size=(2000, 10, 3))
    slopes = [Mean.of(slope_by_run(horizons, regret)) for regret in horizons**0.4 * np.exp(noise)]
    assert 0.92 < np.mean([abs(slope - 0.4) < margin for slope, margin in slopes]) < 0.97
    assert np.mean([abs(slope - 0.5) < margin for slope, margin in slopes]) < 0.2


@pytest.mark.parametrize(
    ("regrets", "horizons", "record", "row"),
    [
        (
            [[1, 100]],
            HORIZONS,
            {"slope": pytest.approx(1), "interval": None},
            "| 1.00 | 100 | 1.00 | 100 | 100 |  |",
        ),
        ([[0, 0], [0, 0]], HORIZONS, {"slope": None, "interval": None}, "| 0 ± 0 | 0 ± 0 |  | 0 | 0 |  |"),
        (
            [[0.001], [0.003]],
            [100],
            {"slope": None, "interval": None},
            "| 0.0020 ± 0.0127 | 0.00200 | 0.00300 |  |",
        ),
    ],
)
def test_one_run_no_regret_or_one_horizon_gives_what_can_be_given(regrets, horizons, record, row):
    results = made_up({"a": regrets}, horizons=horizons)
    assert results.slope_records() == [{"problem": "p", "policy": "a"} | record]
    assert results.slopes()["low"].isna().all()
    assert results.table().splitlines()[-1] == f"| p | a {row}"
    assert pdf_of(results.plot()).startswith(b"%PDF")


def test_the_plot_draws_each_fit_and_names_its_slope():
    figure = PAIR.plot(labels={"a": r"$\beta$"})
    assert legend_of(figure)[0] == r"$\beta$, slope 0.50 ± 0.00"
    points, fit = figure.axes[0].lines[:2]
    assert points.get_ydata().tolist() == [20, 200]
    assert fit.get_ydata() == pytest.approx([20, 200])


def test_a_guide_has_the_slope_that_was_asked_for():
    for guide in (0.25, {"p": 0.25}):
        figure = PAIR.plot(guide=guide)
        first, last = figure.axes[0].lines[-1].get_ydata()
        assert (last / first, legend_of(figure)[-1]) == (pytest.approx(100**0.25), "$T^{0.25}$")
    assert len(legend_of(PAIR.plot())) == 2


def test_a_lock_out_shows_beside_the_mean():
    steps = np.array([100, 400, 900, 1600])

    def run(policy, regret):
        return Run(policy, 0, 0, regret, 0.0, 0.0, None, None, False)

    learning, locked = np.sqrt(steps), steps / 2
    runs = [run("good", learning)] * 3 + [run("mixed", learning)] * 2 + [run("mixed", locked)]
    results = sacb.SweepResults({("p", 1600): sacb.Results("p", steps, runs)}, 0, 0, 0)
    # From step 400 to 1,600 the mixed runs' total goes from 240 to 880.
    expected = [[40, 40, 0.5], [40, 800, np.log(880 / 240) / np.log(4)]]
    assert results.summary()[["median", "worst", "late_slope"]].to_numpy() == pytest.approx(
        np.array(expected)
    )
    assert results.table().endswith("| 40.0 | 800 | 0.94 |\n")


def test_the_table_has_means_differences_and_slopes():
    assert PAIR.table(baseline="b").splitlines() == [
        "| Problem | Policy | T = 100 | T = 10,000 | Slope | Median | Worst run | Late slope |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |",
        "| p | a | 20.0 ± 24.8 | 200 ± 248 | 0.50 ± 0.00 | 200 | 300 |  |",
        "|  | b | 22.0 ± 27.3 | 2,200 ± 248 | 1.00 ± 0.25 | 2,200 | 2,300 |  |",
        "|  | a − b | −2.00 ± 2.48 | −2,000 ± 0 | −0.50 ± 0.25 |  |  |  |",
    ]


@pytest.mark.parametrize(
    ("name", "latex", "markdown"),
    [
        ("$5 or $6", r"\$5 or \$6", r"\$5 or \$6"),
        (r"\input{x}\$", r"\textbackslash{}input\{x\}\textbackslash{}\$", r"\\input{x}\\\$"),
        ("a|b\n<i>&", r"a\textbar{}b \textless{}i\textgreater{}\&", r"a\|b \<i\>\&"),
        ("[*_β%](#)", r"{[}{*}\_\ensuremath{\beta}\%{]}(\#)", r"\[\*\_β%\](#)"),
    ],
)
def test_names_stay_text(name, latex, markdown):
    results = made_up({name: [[1, 2]]})
    assert f"p & {latex} & " in results.table("latex")
    assert f"| p | {markdown} | " in results.table("markdown")
    for figure in (results.plot(), results["p", 100].plot()):
        assert not figure.axes[0].get_legend().get_texts()[0]._preprocess_math(legend_of(figure)[0])[1]


def test_labels_hold_mathematics():
    labels = {"a": r"$|x|^\beta$ at 5% of \$1"}
    assert r"p & $|x|^\beta$ at 5\% of \$1 & " in PAIR.table("latex", labels=labels)
    assert r"| $\|x\|^\beta$ at 5% of \$1 |" in PAIR.table(labels=labels)
    assert legend_of(PAIR["p", 100].plot(labels=labels)) == [labels["a"], "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PAIR.differences("c"), "one of the policies"),
        (lambda: made_up({"a": [[1, 2]]}).slopes("a"), "no other policy"),
        (lambda: PAIR.plot(guide={"q": 0.5}), "no problem 'q'"),
        (lambda: PAIR.plot(guide=2), "from 0 to 1"),
        (lambda: PAIR.table("html"), "'latex' or 'markdown'"),
        (lambda: PAIR.table(labels={"c": "C"}), "no 'c' to label"),
        (lambda: PAIR.table(labels={"a": "$5"}), "unmatched"),
        (lambda: PAIR.plot(labels=["A", "B"]), "dict from names"),
        (lambda: PAIR.plot(labels={"a": r"$\nonsense$"}), "cannot draw.*Unknown symbol"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sacb.InputError, match=message):
        call()


def test_pdfs_have_truetype_fonts():
    for figure in (PAIR.plot(), PAIR["p", 100].plot()):
        pdf = pdf_of(figure)
        assert b"/CIDFontType2" in pdf
        assert b"/Type3" not in pdf


def test_pages_of_a_users_own_pdf_are_drawn_for_its_fonts():
    ours, plain = io.BytesIO(), io.BytesIO()
    with PdfPages(ours, metadata={"CreationDate": None}) as pages:
        pages.savefig(PAIR.plot())
    with PdfPages(plain, metadata={"CreationDate": None}) as pages:
        figure = PAIR.plot()
        super(type(figure), figure).savefig(pages, format="pdf")
    assert ours.getvalue() == plain.getvalue()


def test_the_command_writes_a_plot_and_a_table(command):
    extras = ["--plot", "new/t.pdf", "--table", "t.tex", "--label", "fixed:arm=1=$k=1$", "--guide", "0.5"]
    run = command(*SWEEP, *extras, "--baseline", "uniform")
    assert run.status == 0, run.err
    assert all(word in run.out for word in ("Slope", "Median", "Worst run", "Late slope"))
    assert "Regret less uniform's" in run.out
    assert b"/CIDFontType2" in Path("new/t.pdf").read_bytes()
    assert r"$k=1$ \ensuremath{-} uniform" in Path("t.tex").read_text()
    assert "exists" in command(*SWEEP, *extras).err

    printed = json.loads(command(*SWEEP, "--baseline", "uniform", "--json").out)
    assert [slope["slope"] for slope in printed["slopes"]] == pytest.approx([1, 1], abs=0.2)
    # On √x against ½, arm 1 loses 1/24 a step and uniform play 1/8.
    assert printed["differences"][0]["difference"] == pytest.approx(-1000 / 12, rel=0.1)


@pytest.mark.parametrize(
    "mistake",
    [
        ("--plot", "t.jpg"),
        ("--table", "t.csv"),
        ("--baseline", "abse"),
        ("--guide", "-1"),
        ("--batch", "doubling"),
        ("--label", "abse=A"),
        ("--label", "uniform=$"),
    ],
)
def test_the_command_refuses_before_it_plays(command, mistake):
    assert command(*SWEEP, *mistake).status == 2
    assert not Path("sweep").exists()
