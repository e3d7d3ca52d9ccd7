"""A bandit's store against a dict that follows the same rules."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import CUSTOMER, OFFERS, Clock
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import sacb

IDS, VALUES = st.sampled_from("abcdef"), st.sampled_from([0.0, 1.0, 2.0])
WAIT = 10


class RewardRules(RuleBasedStateMachine):
    @initialize(silence=st.sampled_from([0.0, "ignore"]))
    def create(self, silence):
        self.folder, self.clock, self.silence = tempfile.TemporaryDirectory(), Clock(), silence
        self.path = Path(self.folder.name) / "store"
        options = {"rewards": (0, 2), "wait": WAIT, "silence": silence, "clock": self.clock, "seed": 0}
        self.handles = [sacb.Bandit.create(self.path, **OFFERS | options), self.opened()]
        self.decisions, self.made, self.first, self.values, self.events = {}, {}, {}, {}, {}

    def opened(self):
        return sacb.Bandit.open(self.path, clock=self.clock)

    def teardown(self):
        for handle in self.handles:
            handle.close()
        self.folder.cleanup()

    def is_expired(self, id):
        return self.clock.now - self.made[id] > WAIT

    @rule(ids=st.lists(IDS, unique=True))
    def decide(self, ids):
        for decision in self.handles[0].decide([CUSTOMER] * len(ids), id=ids).itertuples(index=False):
            assert self.decisions.setdefault(decision.id, decision) == decision
            self.made.setdefault(decision.id, self.clock.now)

    @rule(rows=st.lists(st.tuples(IDS, VALUES | st.just(3.0)), max_size=2, unique_by=lambda row: row[0]))
    def reward(self, rows):
        first, values, errors = dict(self.first), dict(self.values), []
        for id, value in rows:
            if value > 2:
                errors.insert(0, sacb.RewardRangeError)
            elif id not in self.made:
                errors.append(sacb.UnknownIdError)
            elif id in first:
                errors += [sacb.ConflictingRewardError] * (value not in (values[id], first[id]))
            elif self.is_expired(id):
                errors.append(sacb.ExpiredIdError)
            else:
                first[id], values[id] = value, values.get(id, 0) + value
        errors += [sacb.RewardRangeError for value in values.values() if value and value > 2]
        batch = [id for id, _ in rows], [value for _, value in rows]
        if errors:
            with pytest.raises(errors[0]):
                self.handles[0].reward(*batch)
        else:
            assert self.handles[0].reward(*batch) == len(first) - len(self.first)
            self.first, self.values = first, values

    @rule(id=IDS, value=st.sampled_from([-1.0, 1.0]), event=st.sampled_from("xy"))
    def reward_event(self, id, value, event):
        old, error = self.values.get(id, 0.0), None
        if id not in self.made:
            error = sacb.UnknownIdError
        elif (id, event) in self.events:
            error = sacb.ConflictingRewardError if self.events[id, event] != value else None
        elif old is None:
            error = sacb.ConflictingRewardError
        elif self.is_expired(id) and not (value < 0 and id in self.values):
            error = sacb.ExpiredIdError
        elif not 0 <= old + value <= 2:
            error = sacb.RewardRangeError
        with pytest.raises(error) if error else nullcontext():
            assert self.handles[0].reward(id, value, event=event) == ((id, event) not in self.events)
            if (id, event) not in self.events:
                self.events[id, event], self.values[id] = value, old + value

    @rule(id=IDS, value=VALUES | st.none())
    def correct_or_void(self, id, value):
        if id in self.made:
            changed = self.handles[0].void(id) if value is None else self.handles[0].correct(id, value)
            assert changed == (self.values.get(id, "unset") != value)
            self.values[id] = value
            if changed:
                self.first.setdefault(id, None)

    @rule(seconds=st.sampled_from([5, 11]))
    def wait(self, seconds):
        self.clock.now += seconds

    @rule(reopen=st.booleans())
    def switch_handle(self, reopen):
        self.handles.reverse()
        if reopen:
            self.handles[0].close()
            self.handles[0] = self.opened()

    @invariant()
    def the_history_is_right_and_each_reward_is_learned_once(self):
        expected, learned, most = [], 0, 0
        for id, decision in self.decisions.items():
            status, value = ("silent", self.silence) if self.is_expired(id) else ("pending", None)
            if id in self.values:
                status, value = "void" if self.values[id] is None else "rewarded", self.values[id]
            expected.append([id, decision.arm, value if isinstance(value, float) else -1, status])
            learned += status == "rewarded" and (value != 0 or self.silence == "ignore")
            most += status == "rewarded" or (status != "void" and self.silence == 0)
        history = self.handles[1].history().fillna({"reward": -1})
        assert history[["id", "arm", "reward", "status"]].to_numpy().tolist() == expected
        assert learned <= int(self.handles[1].status()["learned"].split()[0]) <= most


TestRewardRules = RewardRules.TestCase
TestRewardRules.settings = settings(max_examples=25, stateful_step_count=25)
