"""The reading of a journal, checked on journals that are made up without a store or a model."""

import numpy as np
import pytest

from sacb.live.learning import delays, slots, warm_start
from sacb.live.learning.feed import follow
from sacb.live.learning.journal import Events, Journal, Outcomes, steady
from sacb.live.learning.reading import Status, censored_weights, read
from sacb.live.setup import Setup
from sacb.live.storage.schema import Kind

HOUR, DAY = 3600, 86_400


class Shop:
    """Two arms take turns. Every four hours there are 200 decisions, and then the rewards that are due."""

    def __init__(
        self, seed=0, rates=(0.1, 0.3), hours=(1, 40), wait=10 * DAY, returns=(0, 0), has_times=False
    ):
        self.generator, self.setup = np.random.default_rng(seed), Setup({}, None, wait, 0.0, *[None] * 5)
        self.rates, self.hours, self.returns = np.array(rates), np.array(hours), np.array(returns)
        self.now, self.has_times, self.times, self.due, self.reports = 0.0, has_times, [], [], []

    def decide(self, count, ahead=0):
        numbers = np.arange(len(self.times), len(self.times) + count)
        self.times += [self.now + ahead] * count
        buyers = numbers[self.generator.random(count) < self.rates[numbers % 2]]
        waits = np.minimum(
            HOUR * self.generator.exponential(self.hours[buyers % 2]), self.setup.wait - 5 * HOUR
        )
        for number, time in zip(buyers, self.now + waits, strict=True):
            self.due.append((time, number, np.nan, 1.0))
            if self.generator.random() < self.returns[number % 2]:
                self.due.append((time + 5 * DAY, number, 1.0, 0.0))

    def arrived(self):
        events = [event for event in self.due if event[0] <= self.now]
        self.due = [event for event in self.due if event[0] > self.now]
        return events

    def report(self, events, ahead=0, kind=Kind.EVENT):
        for time, number, earlier, total in events:
            happened = time if self.has_times else np.nan
            self.reports.append((len(self.reports), self.now + ahead, number, kind, earlier, total, happened))

    def run(self, hours, feed="live", ahead=0):
        for _ in range(hours // 4):
            self.decide(200, ahead)
            self.now += 4 * HOUR
            if feed != "held":
                self.report(self.arrived() * (feed == "live"), ahead)
        return self

    def nights(self, count):
        for _ in range(count):
            self.run(24, feed="held").report(self.arrived())
        return self

    def read(self, later=0):
        numbers, nothing = np.arange(len(self.times)), np.full(len(self.times), np.nan)
        decisions = np.array([numbers, self.times, numbers % 2, 0 * numbers, nothing, nothing, nothing])
        return read(Journal(decisions, np.reshape(self.reports, (-1, 7)).T), self.setup, self.now + later)

    def means(self, since=0, later=0):
        rows = self.read(later)
        own = [slice(since + arm, None, 2) for arm in (0, 1)]
        return [np.average(rows.rewards[part], weights=rows.weights[part]) for part in own]


def test_the_delays_of_young_decisions_are_worked_out_by_hand():
    """Of 1,000 decisions, 100 were rewarded after 10 s. Of the 200 that are over 30 s old, 60 after 40 s."""
    ages, owners = np.repeat([50.0, 30.0], [200, 800]), np.r_[0:60, 900:1000]
    by, arms = np.repeat([40.0, 10.0], [60, 100]), np.zeros(1000, int)
    found = delays.of_first_rewards(arms, ages, owners, by, by)
    assert found.share(arms[:4], np.array([9, 10, 39, 40])) == pytest.approx([0, 0.25, 0.25, 1], abs=0.005)


def test_every_arm_of_a_large_catalogue_has_its_own_delays():
    arms = np.arange(60_000) % 300
    owners = np.flatnonzero((arms > 200) & (np.arange(60_000) // 300 % 4 == 0))
    by = np.where(arms[owners] % 2, 40.0, 10.0)
    found = delays.of_first_rewards(arms, np.full(60_000, 50.0), owners, by, by)
    quick, slow = found.share(np.array([298, 299]), np.array([20.0, 20.0]))
    assert quick > 0.9 and slow < 0.1


def test_weights_give_the_true_rate_whatever_the_chance_of_being_seen():
    """At the rate 0.4, 100 of 1,000 rows show a reward if each had a chance of a quarter."""
    hits, seen = np.r_[np.arange(1000) < 100, np.arange(1000) < 400], np.repeat([0.25, 1.0], 1000)
    weights = censored_weights(np.zeros(2000, int), hits, seen)
    assert weights[:1000].sum() == pytest.approx(250, abs=0.5) and (weights[1000:] == 1).all()


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("feed", [lambda shop: shop.run(12 * 24), lambda shop: shop.nights(12)])
def test_each_arms_mean_is_right_among_decisions_that_are_still_waiting(feed, has_times):
    shops = [feed(Shop(seed, has_times=has_times)) for seed in range(12)]
    last_two_days = np.mean([shop.means(len(shop.times) - 2400, later=DAY) for shop in shops], axis=0)
    assert last_two_days == pytest.approx([0.1, 0.3], abs=0.02)
    # Counted in full, the slow arm would have 0.3 (1 − (1 − e^−1.2) / 1.2), which is 0.13.
    assert np.mean([shop.read().values[-2399::2] for shop in shops]) < 0.16


def test_in_the_end_every_decision_counts_once_with_its_whole_reward():
    shop = Shop(wait=3 * DAY, hours=(1, 5)).run(10 * 24)
    rows, bought = shop.read(), np.isin(np.arange(7000), [report[2] for report in shop.reports])
    assert (rows.rewards[:7000] == bought).all() and (rows.weights[:7000] == 1).all()
    assert rows.is_final.tolist() == [time < 7 * DAY for time in shop.times]


def test_returns_that_are_yet_to_come_are_taken_off():
    shops = [Shop(seed, (0.3, 0.3), (1, 1), DAY, returns=(0.5, 0.1)).run(12 * 24) for seed in range(6)]
    for since in (0, -4800):
        assert np.mean([shop.means(since) for shop in shops], axis=0) == pytest.approx(
            [0.15, 0.27], abs=0.015
        )
    assert np.mean([shop.read().values[-4800::2] for shop in shops]) > 0.28


def test_further_orders_are_worked_out_by_hand():
    """Of 2,000 orders of 10, half are a day old and have not yet had the 5 more that the others had."""
    owners, unknown = np.arange(2000), np.full(2000, np.nan)
    firsts = Events(owners, np.full(2000, 10.0), unknown, np.repeat([0.0, 2 * DAY], 1000))
    laters = Events(owners[:1000], np.full(1000, 5.0), unknown[:1000], np.full(1000, 3.0 * DAY))
    assert delays.growth(0 * owners, firsts, laters)[[0, -1]] == pytest.approx([1, 1.5], abs=0.01)


def test_a_few_refunds_and_any_number_of_corrections_foretell_nothing():
    shop = Shop(hours=(1, 1)).run(5 * 24)
    bought = [report[2] for report in shop.reports]
    shop.report([(0, number, 1.0, 0.0) for number in bought[:4]])
    shop.report([(0, number, 1.0, 0.01) for number in bought[4:500]], kind=Kind.CORRECTION)
    assert (shop.read().rewards == shop.read().values).all()


@pytest.mark.parametrize("kind", [Kind.CORRECTION, Kind.EVENT])
@pytest.mark.parametrize("returns", [0, 0.5])
def test_one_recall_is_not_expected_again(kind, returns):
    shop = Shop(rates=(0.3, 0.3), hours=(1, 1), wait=DAY, returns=(returns, returns)).run(30 * 24)
    recalled = np.flatnonzero(shop.read().values[:2400])
    shop.report([(0, number, 1.0, 0.0) for number in recalled], kind=kind)
    assert shop.means(2400) == pytest.approx([0.3 * (1 - returns)] * 2, abs=0.015)


def test_a_forecast_runs_out_with_time_but_not_while_the_feed_is_dead():
    shop = Shop(hours=(0.1, 0.1), wait=DAY, returns=(0.5, 0.5)).run(12 * 24)
    before, after = shop.read(), shop.read(later=6 * DAY)
    assert before.rewards.sum() < 0.9 * before.values.sum() and before.feed.lasts <= HOUR
    assert (after.rewards == after.values).all()
    assert shop.run(6 * 24, feed="dead").read().rewards.sum() == pytest.approx(before.rewards.sum())


@pytest.mark.parametrize("zeros", ["in a stock-out", "for non-buyers", "ahead of purchases"])
def test_zeros_are_believed_unless_purchases_may_be_missing_among_them(zeros):
    shop, is_true = Shop(hours=(0.1, 0.1), wait=DAY), zeros == "in a stock-out"

    def run(steps, has_purchases):
        for _ in range(steps):
            numbers = range(len(shop.times), len(shop.times) + 200)
            bought = shop.run(4, feed="held").arrived() * (has_purchases or not is_true)
            buyers = {number for _, number, *_ in bought if zeros != "ahead of purchases"}
            shop.report([(0, number, np.nan, 0.0) for number in numbers if number not in buyers])
            earlier = np.nan if buyers else 0.0
            shop.report([(0, number, earlier, 1.0) for _, number, *_ in bought] * has_purchases)
        return shop.read(later=HOUR)

    run(30, True)
    during, after, spell = run(18, False), run(30, True), slice(6200, 8000)
    assert during.feed.stopped_at is not None
    for rows in (during, after):
        assert (rows.is_final[spell] == is_true).all() and (rows.weights[spell] == is_true).all()
    assert ((after.statuses[spell] == Status.LOST) != is_true).all()


@pytest.mark.parametrize("hours", [(0.1, 0.1), (1, 30)])
def test_a_dead_feed_adds_no_failures(hours):
    shop = Shop(hours=hours, wait=5 * DAY).run(10 * 24)
    before, start = shop.read(later=HOUR), len(shop.times)
    assert before.feed.stopped_at is None
    during = shop.run(7 * 24, feed="dead").read()
    assert during.weights[:start] == pytest.approx(before.weights) and not during.weights[start + 200 :].any()
    assert during.feed.stopped_at == 10 * DAY and not during.is_final[start:].any()
    after = shop.run(12 * 24).read()
    assert (
        not after.weights[start : start + 5000].any() and Status.SILENT not in after.statuses[start:][:5000]
    )
    assert shop.means(start) == pytest.approx([0.1, 0.3], abs=0.025)
    assert after.rewards[after.is_final].mean() == pytest.approx(0.2, abs=0.015)


def test_nightly_uploads_that_were_skipped_are_left_out_and_a_poor_day_is_not():
    shop = Shop(hours=(0.1, 0.1), wait=3 * DAY).nights(6).run(48, feed="dead").nights(6)
    shop.rates = shop.rates / 4
    shop.nights(1).rates *= 4
    lost = np.flatnonzero(shop.nights(4).read().feed.is_lost)
    assert len(lost) >= 2200 and lost.min() >= 7000 and lost.max() < 9800


@pytest.mark.parametrize("has_times", [False, True])
def test_a_nightly_feed_has_stopped_only_once_it_has_missed_a_night(has_times):
    shop = Shop(hours=(1, 5), wait=DAY, has_times=has_times).nights(8)
    assert shop.run(24, feed="held").read().feed.stopped_at is None
    assert shop.run(24, feed="held").read().feed.stopped_at == pytest.approx(8 * DAY, abs=HOUR)
    assert not shop.read().is_final[-2400:].any()


def test_a_low_season_is_no_outage():
    shop = Shop(rates=(0.3, 0.3), hours=(1, 5), has_times=True).nights(30)
    shop.rates = shop.rates / 10
    assert shop.nights(30).read().feed.is_lost.sum() <= 600


def test_zeros_and_refunds_do_not_pass_for_a_live_feed():
    shop = Shop(hours=(0.1, 0.1), wait=DAY).run(5 * 24)
    start = len(shop.times)
    for day in range(7):
        shop.run(24, feed="dead")
        shop.report([(0, shop.reports[day][2], 1.0, 0.0), (0, len(shop.times) - 1, np.nan, 0.0)])
    assert shop.read().feed.stopped_at == 5 * DAY and not shop.read().weights[start + 200 :].any()


def test_a_mailing_that_converts_poorly_is_no_outage():
    shop = Shop(hours=(0.1, 0.1), wait=DAY).run(5 * 24)
    shop.rates, start = np.array([0.01, 0.05]), len(shop.times)
    shop.decide(10_000)
    shop.rates = np.array([0.1, 0.3])
    assert shop.run(8).read(later=HOUR).weights[start:].sum() > 10_000


def test_the_first_night_of_a_nightly_feed_gives_about_the_right_rates():
    assert Shop(hours=(0.1, 0.1)).nights(1).means() == pytest.approx([0.1, 0.3], abs=0.05)


def test_rewards_from_a_clock_that_is_a_little_behind_are_learned():
    shop = Shop(has_times=True)
    shop.decide(2)
    shop.report([(-60, 0, np.nan, 1.0)])
    assert shop.read().weights.tolist() == [1, 1]


def test_a_backlog_that_comes_in_pieces_is_learned_whole():
    shop = Shop(hours=(1, 1)).run(5 * 24).run(3 * 24, feed="held")
    start = len(shop.times) - 3600
    for event in shop.arrived():
        shop.report([event])
        shop.now += 0.1
    assert shop.run(8).read().weights[start : start + 3600].sum() > 3500
    assert shop.means(start) == pytest.approx([0.1, 0.3], abs=0.03)


@pytest.mark.parametrize(
    ("nights", "order"), [(0, list), (3, list), (3, sorted), (3, np.random.default_rng(0).permutation)]
)
def test_an_upload_that_is_under_way_never_looks_like_a_drop(nights, order):
    shop = Shop(hours=(0.1, 0.1)).nights(nights).run(24, feed="held")
    for piece in np.array_split(order(shop.arrived()), 5):
        shop.report(piece)
        shop.now += 1
        rows = shop.read()
        latest = np.flatnonzero(rows.weights > 0.1)[-500:]
        assert np.average(rows.rewards[latest], weights=rows.weights[latest]) > 0.14
    assert shop.read(later=2 * HOUR).weights[-1200:].sum() > 1100


def test_an_upload_that_is_under_way_leaves_the_earlier_rows_as_they_were():
    """Rows that were withdrawn for their success would all come back at once, and pass for a change."""
    shop = Shop(has_times=True).nights(5).run(24, feed="held")
    before, events = shop.read(), shop.arrived()
    shop.report(events[: len(events) // 2])
    during, taught = shop.read(), before.weights > 0.1
    assert (during.values[taught] > before.values[taught]).sum() > 50
    assert (during.rewards[taught] == before.rewards[taught]).all()
    assert during.weights[taught] == pytest.approx(before.weights[taught], abs=0.15)


def test_a_true_collapse_is_soon_believed():
    """Purchases fall from 31 to 1 in every 200 decisions, so the first gaps look like outages."""
    counted = []
    for seed in range(10):
        shop = Shop(seed, hours=(0.1, 0.1), rates=(0.01, 0.3)).run(3 * 24)
        shop.rates, start = np.array([0.01, 0.0]), len(shop.times)
        counted.append(shop.run(2 * 24).read(later=HOUR).weights[start:].sum())
    assert np.median(counted) > 1200 and min(counted) > 100


@pytest.mark.parametrize("ahead", [-400 * DAY, -2 * DAY, 2 * DAY, 400 * DAY])
def test_a_wrong_clock_loses_no_decision(ahead):
    shop = Shop(wait=3 * DAY, hours=(1, 5)).run(4 * 24).run(12, ahead=ahead).run(8 * 24)
    assert (shop.read().weights[:9000] == 1).all()
    assert shop.means(-2400, later=HOUR)[1] == pytest.approx(0.3, abs=0.04)


def test_times_are_mended_on_the_side_that_has_fewer_rows():
    hours = np.array([1, 2, 900, 3, 4, 5, 6, -70, -69, 7.0])
    assert (steady(hours * HOUR) / HOUR).tolist() == [1, 2, 3, 3, 4, 5, 6, 6, 6, 7]


def test_slates_of_different_lengths_for_different_people_give_each_slot_its_worth():
    places, lengths = np.array([[1, 2, 1, 2, 3, 4], [2, 2, 4, 4, 4, 4]])
    (shown, rates), seen = np.where(lengths == 2, [[50_000], [0.02]], [[10_000], [0.4]]), [1, 0.6, 0.4, 0.3]
    assert slots.worth(places, lengths, shown * rates * np.take(seen, places - 1), shown) == pytest.approx(
        seen, abs=0.005
    )


def test_weights_undo_the_choices_of_a_log_with_probabilities():
    """Keen customers pay 0.5 and the others 0.1, whatever the arm, so each arm is worth 0.3."""
    generator = np.random.default_rng(0)
    is_keen = generator.random(20_000) < 0.5
    arms = (generator.random(20_000) < 0.8) == is_keen
    rewards, chances = generator.random(20_000) < 0.1 + 0.4 * is_keen, np.where(arms == is_keen, 0.8, 0.2)
    for probabilities, means, count in ((chances, [0.3, 0.3], 8200), (chances * np.nan, [0.18, 0.42], 300)):
        live, past = warm_start.weights(np.array([arms, arms, rewards, probabilities, chances * np.nan]), 0.0)
        found = [np.average(rewards, weights=live * (arms == arm)) for arm in (0, 1)]
        assert found == pytest.approx(means, abs=0.02) and live.sum() == pytest.approx(count, rel=0.05)
        assert live + past == pytest.approx(1)


def test_large_batches_with_timed_rewards_show_no_outage():
    generator, decided = np.random.default_rng(0), np.repeat(np.arange(20) * 43_200.0, 10_000)
    owners = np.flatnonzero(generator.random(len(decided)) < np.where(decided // 86_400 % 7 >= 5, 0.22, 0.15))
    happened = decided[owners] + np.minimum(28_800 * generator.lognormal(0, 1, len(owners)), 500_000)
    events = Events(owners, np.ones(len(owners)), happened, np.ceil(happened / 86_400) * 86_400)
    events = events.take(np.argsort(events.reported, kind="stable")[: (events.reported <= decided[-1]).sum()])
    values = np.where(np.isin(np.arange(len(decided)), events.owners), 1.0, np.nan)
    found = Outcomes(values, np.zeros(len(decided), bool), events, events.take(events.owners[:0]), 0.0)
    arms = generator.integers(2, size=len(decided))
    assert not follow(decided, arms, found, 7 * 86_400, decided[-1]).is_lost.any()
