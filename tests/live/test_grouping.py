"""Several callers' calls in one transaction."""

import asyncio
import threading

import pytest
from helpers import CUSTOMER, OFFERS, customers, serve

import sacb
from sacb.server.grouping import Grouper

OTHER = CUSTOMER | {"age": 18}


@pytest.fixture
def bandit(where):
    with sacb.Bandit.create(where, **OFFERS, rewards=(0, 10)) as bandit:
        yield bandit


def commits(bandit):
    """The rows that each transaction added, which share its time."""
    with bandit._store.reading() as records:
        query = "SELECT count(1) FROM @{} GROUP BY time ORDER BY time"
        return [row[0] for name in ("decisions", "reports") for row in records.execute(query.format(name))]


def test_a_group_is_one_commit_and_each_caller_gets_its_own_answer(bandit):
    text = "'); --\"\\u0000 %s ? @x (*) 日本\t語"
    plain, limited, slate, frame, nothing = bandit.decide_each(
        [
            {"context": {"age": 0.1 + 0.2, "channel": text}, "unit": text, "id": text},
            {"context": CUSTOMER, "eligible": ["none"]},
            {"context": OTHER, "slots": 2, "id": "page"},
            {"context": customers(2).set_axis([7, 8]), "eligible": ["coupon", "shipping"]},
            {"context": []},
        ]
    )
    assert (plain.id, plain.probability, limited[1:]) == (text, pytest.approx(1 / 3), ("none", 1))
    assert [one.id for one in slate] == ["page:1", "page:2"] and nothing.empty
    assert frame["probability"].to_dict() == pytest.approx({7: 0.5, 8: 0.5})
    stored = bandit.history().set_index("id")
    assert stored.loc[text, ["age", "channel", "unit"]].tolist() == [0.1 + 0.2, text, text]
    for id, *answer in (plain, limited, *slate, *frame.itertuples(index=False)):
        assert stored.loc[id, ["arm", "probability"]].tolist() == answer
    rewards = [{"id": text, "reward": 1, "event": text}, {"id": frame["id"], "reward": 2}]
    assert bandit.reward_each([*rewards, rewards[0]]) == [1, 2, 0] and commits(bandit) == [6, 3]


@pytest.mark.parametrize("arms", [3, 101])
def test_a_group_decides_as_its_calls_would_one_by_one(tmp_path, arms):
    settings = OFFERS | {"arms": [*OFFERS["arms"], *map(str, range(arms - 3))], "seed": 0}
    one, other = (sacb.Bandit.create(tmp_path / name, **settings) for name in "ab")
    serve(one, 2), serve(other, 2)
    calls = [
        {"context": context, "id": row, "eligible": ["coupon", "none"] if row >= 10 else None}
        for row, context in enumerate(customers(20).to_dict("records"))
    ]
    assert one.decide_each(calls) == [other.decide(**call) for call in calls]


def test_a_refused_call_harms_no_other_and_one_id_counts_once(bandit):
    old = bandit.decide(CUSTOMER, id="old")
    bad, first, reused, retry, twin, clash, _, taken, short, last = bandit.decide_each(
        [
            {"context": {"age": 41}},
            {"context": CUSTOMER, "id": "new"},
            {"context": OTHER, "id": "old"},
            {"context": CUSTOMER, "id": "old"},
            {"context": CUSTOMER, "id": "new"},
            {"context": OTHER, "id": "new"},
            {"context": CUSTOMER, "id": "page:1"},
            {"context": CUSTOMER, "id": "page", "slots": 1},
            {"context": CUSTOMER, "eligible": []},
            {"context": CUSTOMER},
        ]
    )
    assert (retry, twin) == (old, first) and "no column 'channel'" in str(bad) and short.row == 0
    assert {type(error) for error in (reused, clash, taken)} == {sacb.ReusedIdError}
    rewards = [("nobody", 1), ("new", 1), ("new", 1), ("new", 2), ("old", 11), ("old", 3)]
    results = bandit.reward_each([{"id": id, "reward": reward} for id, reward in rewards])
    assert [result if isinstance(result, int) else type(result) for result in results] == [
        *(sacb.UnknownIdError, 1, 0),
        *(sacb.ConflictingRewardError, sacb.RewardRangeError, 1),
    ]
    stored = bandit.history().set_index("id")["reward"].fillna(-1)
    assert list(stored.items()) == [("old", 3), ("new", 1), ("page:1", -1), (last.id, -1)]
    assert bandit.status()["learned"].startswith("2 rewards")


def test_two_calls_with_one_id_and_nothing_else_wrong_get_one_decision(bandit):
    first, second = bandit.decide_each([{"context": CUSTOMER, "id": "same"}] * 2)
    assert first == second and commits(bandit) == [1]


def test_a_change_of_arms_while_a_group_is_drawn_makes_it_draw_again(bandit, where, monkeypatch):
    add_decisions = bandit._store.add_decisions

    def retire_first(*arguments, **options):
        monkeypatch.undo()
        with sacb.Bandit.open(where) as other:
            other.retire_arm(["coupon", "shipping"])
        return add_decisions(*arguments, **options)

    monkeypatch.setattr(bandit._store, "add_decisions", retire_first)
    assert {made[1:] for made in bandit.decide_each([{"context": CUSTOMER}] * 5)} == {("none", 1)}
    assert commits(bandit) == [5]


def test_a_commit_that_fails_fails_every_call_and_is_not_tried_again(bandit, monkeypatch):
    attempts = []

    def fail(_, decisions, **__):
        attempts.append(len(decisions))
        raise sacb.OutageError("the disk is full")

    monkeypatch.setattr(bandit._store, "add_decisions", fail)
    results = bandit.decide_each([{"context": CUSTOMER}] * 4)
    assert [type(result) for result in results] == [sacb.OutageError] * 4 and attempts == [4]


def test_calls_that_come_meanwhile_form_the_next_group_and_none_is_answered_early():
    groups, may_finish = [], threading.Event()

    def make_each(calls):
        groups.append(calls)
        assert may_finish.wait(20)
        return [ValueError(call) if call == 2 else 10 * call for call in calls]

    async def run():
        grouper, tasks = Grouper(make_each), []
        for call in range(5):
            tasks.append(asyncio.create_task(grouper.make(call)))
            await asyncio.sleep(0.005)
        assert not any(task.done() for task in tasks)
        tasks.pop(3).cancel()
        may_finish.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert list(map(repr, asyncio.run(run()))) == ["0", "10", "ValueError(2)", "40"]
    assert groups == [[0], [1, 2, 4]]


def test_events_that_are_each_out_of_range_do_not_excuse_each_other_in_a_group(bandit):
    id = bandit.decide(dict.fromkeys(bandit.features)).id
    answers = bandit.reward_each([{"id": id, "reward": value, "event": value} for value in (15, -7)])
    assert [type(answer).__name__ for answer in answers] == ["RewardRangeError"] * 2
