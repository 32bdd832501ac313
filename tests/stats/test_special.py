"""The deferred import of scipy.special. Each test needs a process that has not imported SciPy."""

import json
import subprocess
import sys

from pytest import approx


def evaluate_after_import(expression):
    script = f"import json, sys, evaldash.stats.special, scipy; print(json.dumps({expression}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


def test_unused_modules_are_deferred_and_the_import_mode_is_restored():
    modules, mode, import_filter = evaluate_after_import(
        "[list(sys.modules), sys.get_lazy_imports(), sys.get_lazy_imports_filter()]"
    )
    assert {"scipy.special", "scipy._distributor_init"} <= set(modules)
    assert {"numpy.testing", "numpy.f2py", "scipy.stats"}.isdisjoint(modules)
    assert (mode, import_filter) == ("normal", None)


def test_the_rest_of_scipy_still_loads_on_use():
    results = evaluate_after_import(
        "[scipy.linalg.det([[1, 2], [3, 4]]), scipy.special.softmax([1, 1])[0], scipy.stats.norm.cdf(0)]"
    )
    assert results == approx([-2, 0.5, 0.5])
