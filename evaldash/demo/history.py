"""Six months of synthetic eval results. `evaldash.demo.events` lists the events injected into them."""

import numpy as np
import pyarrow as pa

from evaldash.demo import safety, support
from evaldash.demo.events import RAG_SUITE, SAFETY_SUITE
from evaldash.demo.table import build_results_table


def generate_demo_tables(seed: int = 2) -> dict[str, pa.Table]:
    """Return each suite's results as a long-format table.

    Args:
        seed: Determines the noise and the affected items. The events are the same for every seed.
    """
    rng = np.random.default_rng(seed)
    return {
        RAG_SUITE: build_results_table(RAG_SUITE, support.simulate_suite(rng), rng),
        SAFETY_SUITE: build_results_table(SAFETY_SUITE, safety.simulate_suite(rng), rng),
    }
