import errno
import io
import json
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT
from postgres import PASSWORD

import sacb

ARMS, IGNORE = ["=1+1", "[red]"], ["--silence", "ignore"]


@pytest.fixture
def shop(command):
    Path("people.csv").write_text("Order;Age;Channel;reward\n007;41,5;app;1\n008;;web;0\n009;20;NA;0\n")
    arms = [part for arm in ARMS for part in ("--arm", arm)]
    made = command(
        "init", "s.db", *arms, "--sample", "people.csv", "--exclude", "order", "--rewards", "0..9", *IGNORE
    )
    assert made.status == 0 and "Left out: Order, reward" in made.err
    return command


def test_decide_reward_status_and_export(shop, monkeypatch):
    decided = shop("decide", "s.db", "people.csv", "--id", "order")
    assert shop("decide", "s.db", "people.csv", "--id", "order").out == decided.out
    assert decided.out.startswith("id,arm,probability,row\n007,")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"id": "008", "reward": true}\n')))
    assert json.loads(shop("reward", "s.db", "--json").out) == {"rows": 1, "recorded": 1}
    status = json.loads(shop("status", "s.db", "--json").out)
    assert (status["rewarded"], status["pending"]) == (1, 2)
    assert status["features"] == {"Age": "number", "Channel": "category"}
    assert "[red]" in shop("status", "s.db").out and "[red]" in shop("explain", "s.db", "007").out
    shop("decide", "s.db", "people.csv", "--eligible", "=1+1")
    exported = pd.read_csv(io.StringIO(shop("export", "s.db").out))
    assert exported["Age"].fillna(0).tolist()[:3] == [41.5, 0, 20] and exported["arm"].iloc[-1] == "'=1+1"
    assert shop("export", "s.db", "--out", "s.db", "--overwrite").status == 2
    assert shop("export", "s.db", "--settled", "--out", "log.csv").status == 0
    assert shop("warm-start", "s.db", "log.csv").out == "Learned 1 rows\n"


@pytest.mark.parametrize(
    ("verb", "text", "message"),
    [
        ("decide", "age,channel\n30,app\n#DIV/0!,web\n", "bad.csv, row 3, column 'age'"),
        ("reward", "id,reward\n007,1\n010,1\n", "bad.csv, row 3: no decision has the id '010'"),
        ("reward", "id,reward\n007,1\n008,10\n", "bad.csv, row 3: a reward must be a number from 0 to 9"),
        ("decide", "who,age,channel\nAl,30,app\nTotal,30,\n", "row 3, column 'who': 'Total' looks like"),
        ("reward", "id,reward\n007,1\n008,\n", "write 0 if it earned nothing"),
        ("reward", "id,reward\n007,1\n,1\n", "bad.csv, row 3: an id must be"),
        (
            "warm-start",
            "arm,reward,age,channel\n[red],1,3,a\nblue,1,3,a\n",
            "bad.csv, row 3: there is no arm",
        ),
    ],
)
def test_a_file_with_one_bad_row_changes_nothing(shop, verb, text, message):
    shop("decide", "s.db", "people.csv", "--id", "order")
    before = shop("status", "s.db", "--json").out
    Path("bad.csv").write_text(text)
    refused = shop(verb, "s.db", "bad.csv")
    assert refused.status == 2 and message in refused.err and not refused.out
    assert shop("status", "s.db", "--json").out == before


def test_a_samples_ids_and_dates_are_no_features(command):
    Path("sample.csv").write_text("Customer ID,joined,zip,age\n1,2026-01-05,8001,41\n2,2026-02-01,8002,\n")
    command(
        "init", "s.db", "--arm", "a", "--arm", "b", *IGNORE, "--sample", "sample.csv", "--category", "ZIP"
    )
    with sacb.Bandit.open("s.db") as bandit:
        assert bandit.features == {"zip": "category", "age": "number"}


def test_a_sample_keeps_a_category_with_thousands_of_levels(command):
    rows = [f"city{row % 3000},note{row}" for row in range(9000)]
    Path("sample.csv").write_text("\n".join(["city,note", *rows]))
    command("init", "s.db", "--arm", "a", "--arm", "b", *IGNORE, "--sample", "sample.csv")
    with sacb.Bandit.open("s.db") as bandit:
        assert bandit.features == {"city": "category"}


def test_every_command_takes_a_store_with_no_features(command):
    assert "no features" in command("init", "s.db", "--arm", "a", "--arm", "b", *IGNORE, "--floor", "0.2").out
    Path("visits.csv").write_text("\n".join(["order", *map(str, range(200))]))
    decisions = pd.read_csv(io.StringIO(command("decide", "s.db", "visits.csv", "--id", "order").out))
    decisions.assign(reward=decisions["arm"] == "b").to_csv("rewards.csv", index=False)
    assert command("reward", "s.db", "rewards.csv").out == "Recorded 200 of 200 rows\n"
    assert command("warm-start", "s.db", "rewards.csv").out == "Learned 200 rows\n"
    assert "decide the choice: none" in command("status", "s.db").out
    assert command("explain", "s.db", "7").status == 0
    assert command("export", "s.db").out.startswith("id,time,arm,probability,reward,status\n0,")
    assert "no features to choose by" in command("report", "s.db", "--out", "s.html").out
    assert "no features to choose by" in Path("s.html").read_text(encoding="utf-8")


def test_a_samples_own_rows_can_be_decided_from_python(command):
    Path("sample.csv").write_text("member,new\nyes,true\nno,false\n")
    command("init", "s.db", "--arm", "a", "--arm", "b", *IGNORE, "--sample", "sample.csv")
    with sacb.Bandit.open("s.db") as bandit:
        assert len(bandit.decide(pd.read_csv("sample.csv"))) == 2


def test_units_and_events_are_the_same_in_a_file_where_pandas_wrote_them_as_floats(command):
    command("init", "s.db", "--arm", "a", "--arm", "b", *IGNORE)
    Path("floats.csv").write_text("id,n,reward\nx,7.0,1\ny,,1\n")
    Path("whole.csv").write_text("id,n,reward\nx,7,1\n")
    command("decide", "s.db", "floats.csv", "--id", "id", "--unit", "n")
    command("reward", "s.db", "floats.csv", "--event", "n")
    assert "Recorded 0 of 1" in command("reward", "s.db", "whole.csv", "--event", "n").out
    with sacb.Bandit.open("s.db") as bandit:
        assert bandit.erase(7) == 1


def test_a_full_disk_under_standard_output_is_no_traceback(shop, monkeypatch):
    def write_csv(frame, file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("sacb.cli.live.write_csv", write_csv)
    refused = shop("export", "s.db")
    assert refused.status == 2 and "No space left" in refused.err


def test_changes_and_corrections(shop):
    shop("decide", "s.db", "people.csv", "--id", "order")
    Path("one.csv").write_text("id,reward\n007,2\n")
    for change in (["--add-arm", "new"], ["--retire-arm", "[red]"], ["--wait", "1.5h", "--silence", "0"]):
        assert shop("change", "s.db", *change).status == 0
    shop("reward", "s.db", "people.csv", "--id", "order", "--void")
    shop("reward", "s.db", "one.csv", "--correct")
    with sacb.Bandit.open("s.db") as bandit:
        assert bandit.arms == ["=1+1", "new"] and bandit.status()["settings"]["wait"] == 5400
        assert bandit.history()["status"].tolist() == ["rewarded", "void", "void"]


def test_messages_name_arguments_in_python_and_flags_in_the_command(command):
    with pytest.raises(sacb.InputError, match=r"wait=\.\.\. with silence=0 .* silence='ignore'"):
        sacb.Bandit.create("s.db", ["a", "b"], {"x": "number"})
    init = ["init", "s.db", "--arm", "a", "--arm", "b"]
    assert "--wait with --silence 0" in command(*init, "--feature", "x:number", "--wait", "1m").err
    Path("sample.csv").write_text("x,empty\n1,\n2,\n")
    assert "--exclude empty or --category empty" in command(*init, "--sample", "sample.csv").err
    assert "sacb init" in command("status", "s.db").err

    with sacb.Bandit.create("s.db", ["a", "b"], {}, silence="ignore", clock=lambda: 0) as bandit:
        bandit.decide({}, id=0)
    with sacb.Bandit.open("s.db") as bandit:
        bandit.configure(wait=60, silence=0)
        with pytest.raises(sacb.ExpiredIdError, match="pass skip_expired=True"):
            bandit.reward("0", 1)
    Path("late.csv").write_text("id,reward\n0,1\n")
    assert "with --time, pass --skip-expired" in command("reward", "s.db", "late.csv").err
    for recorded, time in ((1, "1970-01-01 01:00:30+01:00"), (0, "30")):
        Path("late.csv").write_text(f"id,reward,at\n0,1,{time}\n")
        assert f"Recorded {recorded} of 1" in command("reward", "s.db", "late.csv", "--time", "at").out
    Path("late.csv").write_text("id,reward\n0,1\n,1\nerased,1\n")
    assert "Recorded 0 of 3" in command("reward", "s.db", "late.csv", "--skip-unknown").out


def test_shares_may_be_written_in_per_cent(command):
    shares = "--holdout", "10%", "--floor", "2%", "--cap", "a=30%"
    assert command("init", "s.db", "--arm", "a", "--arm", "none", "--silence", "ignore", *shares).out
    found = sacb.Bandit.open("s.db", lazy=True).settings
    assert (found["holdout"], found["floor"], found["caps"]) == (0.1, 0.02, {"a": 0.3})


def test_the_offers_example_beats_any_single_offer(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "offers.py"))
    earned, best_single = example["main"]()
    assert earned > 1.1 * best_single and "coupon" in capsys.readouterr().out


def test_units_events_costs_and_upkeep(command, where):
    Path("visits.csv").write_text("visit,customer,age\n1,007,30\n2,008,40\n3,007,50\n")
    Path("orders.csv").write_text("id,order,reward\n1,A,20\n1,B,5\n1,A,20\n2,C,8\n")
    Path("past.csv").write_text("arm,reward,age,p,Unit\na=b,1,30,0.5,007\nc,0,40,,009\n")
    steps = [
        ["init", where, "--arm", "a=b", "--arm", "c", "--feature", "age:number", "--cost", "a=b=2", *IGNORE],
        ["decide", where, "visits.csv", "--id", "visit", "--unit", "customer", "--eligible", "a=b"],
        ["reward", where, "orders.csv", "--event", "order"],
        ["change", where, "--add-feature", "city:category"],
        ["change", where, "--add-arm", "d", "--cost", "d=1"],
        ["change", where, "--cost", "c=3"],
        ["warm-start", where, "past.csv", "--probability", "p"],
        ["back-up", where, "monday.db"],
    ]
    for step in steps:
        run = command(*step)
        assert run.status == 0 and PASSWORD not in run.out, run.err
    assert "Costs: a=b 2, c 3, d 1" in command("status", where).out
    assert command("erase", where, "007").out == "Erased 3 rows\n"
    assert pd.read_csv(io.StringIO(command("export", where).out))["reward"].tolist() == [8]
    assert "before-restore" in command("restore", "monday.db", where).out
    assert command("copy", where, "moved.db").status == 0
    assert pd.read_csv(io.StringIO(command("export", "moved.db", "--settled").out))["reward"].tolist() == [
        23,
        6,
    ]
    assert command("prune", where, "--before", "2001-01-01").out == "Dropped 0 decisions\n"
