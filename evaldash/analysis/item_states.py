"""Classifying items as broken, failing, flaky, never passed, fixed, passing or unscored."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct
lazy from scipy.special import bdtrc

from evaldash.model.arrays import BoolArray, FloatArray, IntArray

STATES = ("broken", "failing", "flaky", "never_passed", "fixed", "passing", "unscored")  # worst first
BROKEN, FAILING, FLAKY, NEVER_PASSED, FIXED, PASSING, UNSCORED = range(len(STATES))

WINDOW = 30  # the number of an item's latest scored results that decide its state; must fit in 32 bits

# A streak that is less probable under the item's own history is a real change (benchmarks/items.py).
MAX_STREAK_PROBABILITY = 0.002
# A failing streak is tested against each of these numbers of preceding results, and against all of them.
# The short window detects an item that was fixed recently and has broken again.
REFERENCE_LENGTHS = (10, WINDOW)
MIN_REFERENCE_PASSES = 2  # a single pass does not show that an item worked
MIN_FIRST_STREAK_LENGTH = 2  # an item that had never failed is broken after this many failures

# An item is flaky if its outcome flips this often within the window.
MIN_FLAKY_FLIPS = 4
MIN_FLAKY_FLIPS_IN_SHORT_WINDOW = 3
SHORT_WINDOW = 20
# One flip is enough for an item that began a failing streak this often within this many runs.
MIN_RELAPSES = 6
RELAPSE_LOOKBACK_RUNS = 200

MIN_INCIDENT_SIZE = 2
INCIDENT_ALPHA = 0.05  # for all runs of a history together (benchmarks/items.py)


class ItemStates(Struct, frozen=True, eq=False, kw_only=True):
    """One value per item. A run is given as its row in the history, or -1 if there is none."""

    state: IntArray  # an index into STATES
    first_failure: IntArray
    failing_since: IntArray  # the first run of the current failing streak
    last_pass: IntArray
    scored_count: IntArray  # the number of runs that scored the item
    failure_count: IntArray
    recent_flips: IntArray  # within the window
    recent_failures: IntArray
    p_value: (
        FloatArray  # of the current failing streak; 1 if there is none, or the item mostly failed before it
    )


def classify_items(passed: BoolArray, failed: BoolArray, break_rows: Collection[int] = ()) -> ItemStates:
    """Return each item's state from the runs x items masks `passed` and `failed`.

    A run in which an item has no score neither ends nor extends its streak. `break_rows` are the runs that
    are not comparable with earlier runs, so a flip across one of them is no evidence of flakiness.
    """
    run_count, item_count = passed.shape
    first_failure = np.full(item_count, -1, np.int32)
    failing_since = np.full(item_count, -1, np.int32)
    last_pass = np.full(item_count, -1, np.int32)
    scored_counts = np.zeros(item_count, np.int32)
    failure_counts = np.zeros(item_count, np.int32)
    relapse_counts = np.zeros(item_count, np.int32)
    failure_bits = np.zeros(item_count, np.uint32)  # one bit per scored result; the newest is the lowest
    bits_before_streak = np.zeros(item_count, np.uint32)
    count_before_streak = np.zeros(item_count, np.int32)
    break_bits = np.zeros(
        item_count, np.uint32
    )  # like `failure_bits`; set for the first result after a break
    is_after_break = np.zeros(item_count, bool)
    for row in range(run_count):
        is_scored = passed[row] | failed[row]
        if row in break_rows:
            is_after_break[:] = True
        streak_starts = np.flatnonzero(failed[row] & ((failure_bits & 1) == 0))
        failing_since[streak_starts] = row
        bits_before_streak[streak_starts] = failure_bits[streak_starts]
        count_before_streak[streak_starts] = scored_counts[streak_starts]
        if row >= run_count - RELAPSE_LOOKBACK_RUNS:
            relapse_counts[streak_starts] += ~is_after_break[streak_starts]
        first_failure[streak_starts[first_failure[streak_starts] < 0]] = row
        np.maximum(last_pass, passed[row] * np.int32(row + 1) - 1, out=last_pass)
        failure_bits <<= is_scored
        failure_bits |= failed[row]
        if break_rows:
            break_bits <<= is_scored
            break_bits |= is_scored & is_after_break
            is_after_break &= ~is_scored
        scored_counts += is_scored
        failure_counts += failed[row]

    window_size = np.minimum(scored_counts, WINDOW).astype(np.uint32)
    window_mask = (np.uint32(1) << window_size) - np.uint32(1)
    failure_bits &= window_mask
    is_failing = (failure_bits & 1) == 1
    flip_counts = np.bitwise_count((failure_bits ^ (failure_bits >> 1)) & (window_mask >> 1) & ~break_bits)
    min_flips = np.select(
        [relapse_counts >= MIN_RELAPSES, window_size < SHORT_WINDOW],
        [1, MIN_FLAKY_FLIPS_IN_SHORT_WINDOW],
        MIN_FLAKY_FLIPS,
    )
    opposite_bits = np.where(is_failing, ~failure_bits & window_mask, failure_bits)
    has_settled = _compute_streak_probability(opposite_bits, window_size) < MAX_STREAK_PROBABILITY
    is_flaky = (flip_counts >= min_flips) & ~has_settled
    # One failure between passes is transient. Two in a row, or one in the item's first run, were a fault.
    has_consecutive_failures = (failure_bits & (failure_bits >> 1)) != 0
    failed_only_first_run = (
        (failure_counts == 1) & (failure_bits == (window_mask >> 1) + 1) & (scored_counts == window_size)
    )
    was_failing = has_consecutive_failures | failed_only_first_run

    streak_length = np.where(is_failing, scored_counts - count_before_streak, 0)
    pass_counts = scored_counts - failure_counts
    p_value = _test_failing_streaks(streak_length, bits_before_streak, count_before_streak, pass_counts)
    is_first_streak = (
        (streak_length >= MIN_FIRST_STREAK_LENGTH)
        & (streak_length == failure_counts)
        & ((pass_counts >= MIN_REFERENCE_PASSES) | (scored_counts <= WINDOW))
    )
    conditions_by_state = {
        UNSCORED: scored_counts == 0,
        NEVER_PASSED: pass_counts == 0,
        BROKEN: (p_value < MAX_STREAK_PROBABILITY) | is_first_streak,
        FLAKY: is_flaky,
        FAILING: is_failing,
        FIXED: was_failing,
    }
    state = np.select(list(conditions_by_state.values()), list(conditions_by_state), PASSING)
    failing_since[~is_failing] = -1
    return ItemStates(
        state=state,
        first_failure=first_failure,
        failing_since=failing_since,
        last_pass=last_pass,
        scored_count=scored_counts,
        failure_count=failure_counts,
        recent_flips=flip_counts,
        recent_failures=np.bitwise_count(failure_bits),
        p_value=p_value,
    )


def _test_failing_streaks(
    streak_length: IntArray, earlier_bits: IntArray, earlier_count: IntArray, pass_count: IntArray
) -> FloatArray:
    """Return each failing streak's smallest permutation p-value among the references that mostly passed.

    If an item's results are exchangeable, all `s` passes fall in the `m` results before a streak of `k`
    failures with probability C(m, s) / C(m + k, s).

    Args:
        streak_length: The number of failures in the current streak; 0 if the item is not failing.
        earlier_bits: One bit per result before the streak, set for a failure. The newest is the lowest.
        earlier_count: The number of results before the streak.
        pass_count: The number of passes in all results.
    """
    references = [(earlier_count, np.where(streak_length, pass_count, 0))]
    for max_length in REFERENCE_LENGTHS:
        length = np.minimum(earlier_count, max_length)
        references.append((length, length - np.bitwise_count(earlier_bits & np.uint32(2**max_length - 1))))

    max_result_count = (earlier_count + streak_length).max(initial=0)
    log_factorial = np.append(0, np.log(np.arange(1, max_result_count + 1)).cumsum())
    p_value = np.ones(len(streak_length))
    for length, passes in references:
        failures = length - passes
        log_p_value = (
            log_factorial[length]
            - log_factorial[failures]
            + log_factorial[failures + streak_length]
            - log_factorial[length + streak_length]
        )
        mostly_passed = (passes >= failures) & (passes >= MIN_REFERENCE_PASSES)
        p_value = np.where(mostly_passed, np.minimum(p_value, np.exp(log_p_value)), p_value)
    return p_value


def select_incident_items(p_values: FloatArray, item_count: int) -> BoolArray:
    """Return a mask of the streaks that form an incident, among some that began in the same run.

    Of `item_count` unchanged items, the number with a p-value up to `p` is at most binomial, whichever runs
    their streaks began in. The incident is the set of smallest p-values that is least probable on that bound.
    The mask is empty unless that set has several items and is significant at `INCIDENT_ALPHA`.

    Args:
        p_values: The `ItemStates.p_value` of each streak.
        item_count: The number of items that could have broken.
    """
    sorted_p_values = np.sort(p_values)[MIN_INCIDENT_SIZE - 1 :]
    set_sizes = MIN_INCIDENT_SIZE + np.arange(len(sorted_p_values))
    tail_probabilities = bdtrc(set_sizes - 1, item_count, sorted_p_values)
    if tail_probabilities.min(initial=1) >= INCIDENT_ALPHA:
        return np.zeros(len(p_values), bool)
    # Very large incidents underflow to a tie at zero, in which the largest set wins.
    max_p_value = sorted_p_values[tail_probabilities == tail_probabilities.min()][-1]
    return np.asarray(p_values <= max_p_value)


def _compute_streak_probability(opposite_bits: IntArray, window_size: IntArray) -> FloatArray:
    """Return the probability of each item's current streak, at its earlier rate with a Jeffreys prior.

    Args:
        opposite_bits: One bit per result in the window, set where it differs from the latest result.
        window_size: The number of results in the window.
    """
    trailing_zero_counts = np.bitwise_count(~opposite_bits & (opposite_bits - np.uint32(1)))
    streak_length = np.minimum(trailing_zero_counts, window_size)
    earlier_same_counts = window_size - np.bitwise_count(opposite_bits) - streak_length
    earlier_rate = (earlier_same_counts + 0.5) / (window_size - streak_length + 1)
    return np.asarray(earlier_rate**streak_length)
