import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def write_labelled(path):
    age = np.sort(np.random.default_rng(0).lognormal(3.6, 0.4, 4000))
    frame = pd.DataFrame({"Age": age, "shop": ["a", "b"] * 2000, "Label": ["[red]"] * 1000 + ["$x$"] * 3000})
    frame.loc[::50, "Age"] = None
    frame.to_csv(path, index=False)


def test_simulate_prints_json_in_the_order_given_and_writes_files(command):
    arguments = [
        "simulate",
        "study-2",
        "--policy",
        "uniform",
        "--policy",
        "sacb-published",
        "--horizon",
        "1e5",
    ]
    uniform, published = json.loads(command(*arguments, "--json", "--out", "out").out)["policies"]
    assert (uniform["name"], uniform["smoothness"], published["smoothness"]) == ("uniform", None, 0.4)
    assert uniform["interval"][0] < uniform["regret"] < uniform["interval"][1]
    assert 0 < uniform["policy_seconds"] < uniform["seconds"] < 1
    saved = pd.read_csv("out/regret.csv").query("policy == 'uniform' and step == 100000")
    assert saved["regret"].mean() == pytest.approx(uniform["regret"])
    assert Path("out/regret.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in command(*arguments, "--out", "out").err
    assert f"{uniform['regret']:,.0f}" in command(*arguments, "--out", "out", "--overwrite").out


def test_bare_simulate_tells_what_knowing_the_smoothness_is_worth(command):
    run = command("simulate", "--runs", 3, "--json")
    ours, adaptive, told, misled, published = (policy["regret"] for policy in json.loads(run.out)["policies"])
    assert ours < told < misled < published
    assert adaptive < misled
    assert "β = 0.5" in run.err


def test_replay_learns_from_a_sorted_file_in_natural_units(command):
    write_labelled("people.csv.gz")
    run = command("replay", "people.csv.gz", "--label", "label", "--policy", "abse", "--json")
    report = json.loads(run.out)
    uniform, best = (baseline["regret"] for baseline in report["baselines"])
    assert (uniform, best) == (pytest.approx(2000, rel=0.05), 1000)
    assert report["policies"][0]["regret"] < 500
    assert "Arms: $x$, [red]" in run.err


def test_replay_takes_no_id_as_a_feature_unless_told_to(command):
    rows = "".join(f"{row},{row + 7},{row % 3},{'ab'[row < 50]}\n" for row in range(100))
    Path("sorted.csv").write_text(f"customer_id,n,x,label\n{rows}")
    replay = "replay", "sorted.csv", "--label", "label", "--policy", "uniform"
    assert "Features: x\nLeft out as ids: customer_id, n\n" in command(*replay).err
    assert "Features: n, x\n" in command(*replay, "--include", "n").err


def test_list_shows_names_and_keys(command):
    listing = json.loads(command("list", "--json").out)
    assert len(listing["problems"]) >= 14
    assert "undersmoothing=0.325" in command("list").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate study1", "did you mean 'study-1'"),
        ("simulate --policy abse-published:beta=1", "its keys are smoothness"),
        ("simulate --policy abse-published:smoothness=2", "smoothness must be"),
        ("simulate --policy sacb-published:smoothness=0.5", "low..high"),
        ("simulate power:noise=loud", "noise must be"),
        ("simulate --horizon 0", "horizon must be"),
        ("simulate --horizon many", "many"),
        ("simulate --horizon 1e20", "horizon must be"),
        ("simulate --runs -1", "runs must be"),
        ("simulate --out people.csv/x", "cannot write"),
        ("replay absent.csv --label y", "absent.csv"),
        ("replay people.csv --label class", "Label"),
        ("replay people.csv --label label --exclude age --exclude shop", "no feature"),
        ("replay people.csv --label label --out people.png --overwrite", "over the input"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(command, arguments, message):
    write_labelled("people.csv")
    run = command(*arguments.split())
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert run.err.count("Error") == 1
    assert [path.name for path in Path().iterdir()] == ["people.csv"]


def test_ctrl_c_stops_the_workers_and_leaves_no_file(tmp_path):
    script = """
import sacb, sacb.cli
def payoffs(x):
    if len(x) > 100:
        print(flush=True)
    return x.repeat(2, axis=1)
sacb.problems.PROBLEMS["endless"] = lambda: sacb.Problem(payoffs, horizon=10**12)
sacb.cli.main()
"""
    arguments = [sys.executable, "-c", script, "simulate", "endless", "--policy", "uniform", "--out", "out"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.read(1)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in err
    assert not list(tmp_path.iterdir())
