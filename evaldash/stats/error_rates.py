"""Tests of whether a run has more errors than its reference runs."""

import numpy as np
from numpy.typing import ArrayLike

lazy from evaldash.stats import special


def compute_excess_p_value(
    event_count: float, trial_count: float, reference_events: ArrayLike, reference_trials: ArrayLike
) -> float:
    """Return the one-sided p-value that the event rate exceeds the reference rate.

    Given the total number of events, the tested run's count is binomial, with its fraction of all trials as
    the probability (the conditional test for two Poisson rates). Where the rate varies between the reference
    runs, all counts are first divided by the Pearson dispersion, as in a quasi-Poisson model.

    Args:
        event_count: Events in the tested run.
        trial_count: Trials in the tested run.
        reference_events: Events in each reference run.
        reference_trials: Trials in each reference run.
    """
    events = np.atleast_1d(np.asarray(reference_events, float))
    trials = np.atleast_1d(np.asarray(reference_trials, float))
    events, trials = events[trials > 0], trials[trials > 0]
    if event_count <= 0 or not len(trials):
        return 1.0
    dispersion = 1.0
    if len(trials) > 1 and events.any():
        expected = trials * events.sum() / trials.sum()
        dispersion = max(float(((events - expected) ** 2 / expected).sum()) / (len(trials) - 1), 1.0)
    probability = trial_count / (trial_count + trials.sum())
    return float(special.betainc(event_count / dispersion, events.sum() / dispersion + 1, probability))


def compute_binomial_tail(event_count: int, trial_count: int, probability: float) -> float:
    """Return the probability of at least `event_count` events in `trial_count` trials."""
    if event_count <= 0:
        return 1.0
    return float(special.betainc(event_count, trial_count - event_count + 1, probability))
