"""Which decisions count while rewards are on their way, checked on the lessons alone."""

import numpy as np
import pytest

from sacb.live.learning import delays, warm_start
from sacb.live.learning.pending import PendingOutcomes
from sacb.live.storage.schema import Call, Kind

HOUR, DAY = 3600, 86_400


class Shop:
    """Two arms take turns. `taught` holds what a model would have been told."""

    def __init__(self, seed=0, rates=(0.1, 0.3), hours=(1, 40), wait=10 * DAY):
        self.generator, self.outcomes = np.random.default_rng(seed), PendingOutcomes(wait, 0.0)
        self.rates, self.hours, self.wait = np.array(rates), np.array(hours), wait
        self.now, self.count, self.due, self.taught, self.bought = 0.0, 0, [], {}, set()

    def call(self, kind, changes, ahead=0):
        for batch in self.outcomes.read(Call(0, kind, self.now + ahead, changes)):
            for number, _, before, after in batch.tolist():
                assert self.taught.pop(number, None) == (None if np.isnan(before) else before)
                if not np.isnan(after):
                    self.taught[number] = after

    def decide(self, count, ahead=0):
        numbers = np.arange(self.count, self.count + count) + 1
        self.count += count
        self.call(Kind.DECIDE, [(number, number % 2, 0, None, None) for number in numbers.tolist()], ahead)
        buyers = numbers[self.generator.random(count) < self.rates[numbers % 2]]
        delays = HOUR * self.generator.exponential(self.hours[buyers % 2])
        times = self.now + np.minimum(delays, self.wait - 5 * HOUR)
        self.due += zip(times, buyers.tolist(), strict=True)
        self.bought.update(buyers.tolist())

    def arrived(self):
        numbers = [number for time, number in self.due if time <= self.now]
        self.due = [purchase for purchase in self.due if purchase[0] > self.now]
        return numbers

    def report(self, numbers, ahead=0):
        if numbers:
            self.call(Kind.REWARD, [(number, number % 2, 0, None, 1.0) for number in numbers], ahead)

    def run(self, hours, feed="live", ahead=0):
        for _ in range(hours // 4):
            self.decide(200, ahead)
            self.now += 4 * HOUR
            if feed != "held":
                self.report(self.arrived() * (feed == "live"), ahead)
        return self

    def mean(self, arm, since=0):
        return np.mean(
            [value for number, value in self.taught.items() if number % 2 == arm and number > since]
        )


def test_the_delays_of_young_decisions_are_worked_out_by_hand():
    """Of 1,000 decisions, 100 were rewarded in bin 10. Of the 200 that went past bin 30, 40 in bin 40."""
    reached = np.repeat([30.0, 49.0], [800, 200])
    by = np.zeros(1000)
    by[:100], by[-40:] = 10.0, 40.0
    found = delays.fit(delays.counts(np.zeros(1000, dtype=int), reached, by - 1, by))
    assert found.rate(np.array([0, 5])) == pytest.approx(0.1 + 0.2)
    assert found.share(np.zeros(5, dtype=int), np.array([9, 9.5, 10, 39, 40])) == pytest.approx(
        [0, 1 / 6, 1 / 3, 1 / 3, 1]
    )


def test_each_arms_mean_is_right_among_decisions_that_are_still_waiting():
    shops = [Shop(seed).run(12 * 24) for seed in range(12)]
    last_two_days = np.mean([[shop.mean(arm, shop.count - 2400) for arm in (0, 1)] for shop in shops], axis=0)
    assert last_two_days == pytest.approx([0.1, 0.3], abs=0.02)
    # Counting them all would give the slow arm 0.3 (1 − (1 − e^−1.2) / 1.2), which is 0.13.
    assert np.mean([sum(n % 2 and n > s.count - 2400 for n in s.taught) for s in shops]) < 0.55 * 1200


def test_in_the_end_every_decision_counts_once_with_its_whole_reward():
    shop = Shop(wait=3 * DAY, hours=(1, 5)).run(10 * 24)
    assert all(shop.taught[number] == (number in shop.bought) for number in range(1, 7000))


@pytest.mark.parametrize("hours", [(0.1, 0.1), (1, 30)])
def test_a_dead_feed_adds_no_failures(hours):
    shop = Shop(hours=hours, wait=5 * DAY).run(10 * 24)
    before, start = dict(shop.taught), shop.count
    assert not shop.outcomes.feed.is_overdue(shop.now)
    assert shop.run(7 * 24, feed="dead").taught == before and shop.outcomes.feed.is_overdue(shop.now)
    shop.run(12 * 24)
    assert sum(start < number < start + 5000 for number in shop.taught) < 100
    assert [shop.mean(arm, start) for arm in (0, 1)] == pytest.approx([0.1, 0.3], abs=0.025)


def test_zeros_and_refunds_do_not_pass_for_a_live_feed_and_lost_decisions_stay_out():
    shop = Shop(hours=(0.1, 0.1), wait=DAY).run(5 * 24)
    start, bought = shop.count, sorted(shop.bought)
    for day in range(7):
        shop.run(24, feed="dead")
        shop.call(Kind.REWARD, [(bought[day], bought[day] % 2, 0, 1.0, 0.0)])
        shop.call(Kind.REWARD, [(shop.count, 0, 0, None, 0.0)])
    assert shop.outcomes.feed.is_overdue(shop.now) and max(shop.taught) <= start
    shop.run(3 * 24)
    before = dict(shop.taught)
    shop.call(Kind.CORRECT, [(number, number % 2, 0, None, None) for number in range(start + 1, start + 900)])
    assert shop.taught == before


def test_a_mailing_that_converts_poorly_is_no_outage():
    shop = Shop(hours=(0.1, 0.1), wait=DAY).run(5 * 24)
    shop.rates, start = np.array([0.01, 0.05]), shop.count
    for _ in range(10):
        shop.decide(1000)
    shop.rates = np.array([0.1, 0.3])
    assert sum(number > start for number in shop.run(8).taught) > 10_000


def test_the_first_night_of_a_nightly_feed_gives_about_the_right_rates():
    shop = Shop(hours=(0.1, 0.1), wait=7 * DAY).run(24, feed="held")
    shop.report(shop.arrived())
    assert [shop.mean(arm) for arm in (0, 1)] == pytest.approx([0.1, 0.3], abs=0.05)


def test_a_backlog_that_comes_in_pieces_is_learned_whole():
    shop = Shop(hours=(1, 1)).run(5 * 24).run(3 * 24, feed="held")
    start = shop.count - 3600
    for number in shop.arrived():
        shop.report([number])
        shop.now += 0.1
    shop.run(8)
    assert sum(start < number <= start + 3600 for number in shop.taught) > 3500
    assert [shop.mean(arm, start) for arm in (0, 1)] == pytest.approx([0.1, 0.3], abs=0.03)


def test_a_nightly_upload_among_decisions_never_looks_like_a_drop():
    shop, lowest = Shop(hours=(0.1, 0.1)), 1.0
    for day in range(6):
        shop.run(24, feed="held")
        for place, number in enumerate(shop.arrived()):
            shop.report([number])
            if place % 10 == 0 and day > 0:
                shop.decide(1)
                lowest = min(lowest, np.mean(list(shop.taught.values())[-500:]))
    assert lowest > 0.14 and len(shop.taught) > 5000


def test_a_true_collapse_is_soon_believed():
    """Purchases fall from 31 to 1 in every 200 decisions, so the first gaps look like outages."""
    counted = []
    for seed in range(10):
        shop = Shop(seed, hours=(0.1, 0.1), rates=(0.01, 0.3)).run(3 * 24)
        shop.rates, start = np.array([0.01, 0.0]), shop.count
        counted.append(sum(number > start for number in shop.run(2 * 24).taught))
    assert np.median(counted) > 1200 and min(counted) > 100


@pytest.mark.parametrize("ahead", [-400 * DAY, -2 * DAY, 2 * DAY, 400 * DAY])
def test_a_wrong_clock_loses_no_decision(ahead):
    shop = Shop(wait=3 * DAY, hours=(1, 5)).run(4 * 24).run(12, ahead=ahead).run(8 * 24)
    assert all(shop.taught[number] == (number in shop.bought) for number in range(1, 9000))
    assert shop.mean(1, shop.count - 2400) == pytest.approx(0.3, abs=0.04)


def test_anchors_undo_the_choices_of_a_log_with_probabilities():
    """Keen customers pay 0.5 and the others 0.1, whatever the arm, so each arm is worth 0.3."""
    generator = np.random.default_rng(0)
    is_keen = generator.random(20_000) < 0.5
    arms = (generator.random(20_000) < 0.8) == is_keen
    rewards, chances = generator.random(20_000) < 0.1 + 0.4 * is_keen, np.where(arms == is_keen, 0.8, 0.2)
    for probabilities, means, count in ((chances, [0.3, 0.3], 8200), (chances * np.nan, [0.18, 0.42], 300)):
        lessons, is_anchor = warm_start.lessons(
            np.column_stack([range(20_000), arms, rewards, probabilities])
        )
        anchors = lessons[is_anchor]
        assert [anchors["after"][anchors["arm"] == arm].mean() for arm in (0, 1)] == pytest.approx(
            means, abs=0.02
        )
        assert len(anchors) == pytest.approx(count, rel=0.05)
