import itertools

import numpy as np
import pytest

from benchmarks.simulated import Suite
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run


@pytest.fixture
def scores():
    """60 runs of 200 items, with no change in level. The first 40 items always pass."""
    rng = np.random.default_rng(7)
    pass_rates = np.append(np.ones(40), Suite(items=160).draw_rates(rng))
    return (rng.random((60, 200)) < pass_rates).astype(float)


@pytest.fixture
def build_store(tmp_path):
    """A factory for a store with one run a day. `get_metadata(day)` returns a run's labels and provenance."""
    store_numbers = itertools.count()

    def create_store(matrix, get_metadata=lambda day: {}, **options):
        store = Store(tmp_path / f"store-{next(store_numbers)}")
        add_runs(
            store, [build_run(row, day, **options, **get_metadata(day)) for day, row in enumerate(matrix)]
        )
        return store

    return create_store
