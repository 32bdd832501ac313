"""Average run length and control limit of the standard one-sided CUSUM (Page 1954).

On standard normal scores `z`, the statistic is `S = max(0, S + z - k)` and the chart signals at `S >= h`.
"""

import math
from functools import lru_cache

import numpy as np

lazy from evaldash.stats import special

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(40)
_MIN_CONTROL_LIMIT = 0.25
_MAX_SECANT_ITERATIONS = 30
_LOG_ARL_TOLERANCE = 1e-4


def compute_average_run_length(k: float, h: float, shift: float = 0.0) -> float:
    """Return the mean number of runs until the chart signals.

    Page treats the chart as a series of sequential tests that start at 0, so the ARL is a test's mean length
    divided by its probability of signalling. Both solve an integral equation, here by Gauss-Legendre
    quadrature.

    Args:
        k: The allowance, in standard deviations.
        h: The control limit, in standard deviations.
        shift: The mean of the scores; 0 gives the in-control ARL.
    """
    nodes = (_QUADRATURE_NODES + 1) * h / 2
    weights = _QUADRATURE_WEIGHTS * h / 2
    states = np.append(0.0, nodes)
    transitions = weights * np.exp(-0.5 * (nodes - states[:, None] + k - shift) ** 2) / math.sqrt(2 * math.pi)
    # From each state: the length of one step, and its probability of signalling.
    one_step = np.column_stack([np.ones(len(states)), special.ndtr(states - h - k + shift)])
    from_nodes = np.linalg.solve(np.eye(len(nodes)) - transitions[1:], one_step[1:])
    test_length, signal_probability = one_step[0] + transitions[0] @ from_nodes
    return float(test_length / signal_probability)


@lru_cache(maxsize=4096)
def solve_control_limit(k: float, arl: float) -> float:
    """Return the control limit `h` that gives an in-control ARL of `arl`, or at least a small minimum.

    The log of the ARL is nearly linear in `h`, so the secant method converges in a few iterations.

    Args:
        k: The allowance, in standard deviations.
        arl: The mean number of runs between false alarms.
    """
    previous_h = _MIN_CONTROL_LIMIT
    previous_error = math.log(compute_average_run_length(k, previous_h) / arl)
    if previous_error >= 0:
        return previous_h
    h = previous_h + 2
    for _ in range(_MAX_SECANT_ITERATIONS):
        error = math.log(compute_average_run_length(k, h) / arl)
        if abs(error) < _LOG_ARL_TOLERANCE:
            break
        step = error * (h - previous_h) / (error - previous_error)
        previous_h, previous_error = h, error
        h = max(h - step, _MIN_CONTROL_LIMIT)
    return h
