"""The functions of `scipy.special` that evaldash uses, loaded in a quarter of the usual time.

`import scipy.special` also loads `numpy.testing`, `numpy.f2py` and all of `scipy.linalg`, which its ufuncs do
not need. This module defers them with lazy imports (PEP 810); each still loads on first use.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = [
    "bdtr",
    "betainc",
    "betaincinv",
    "chdtrc",
    "gammaln",
    "ndtr",
    "ndtri",
    "owens_t",
    "stdtr",
    "stdtrit",
]


@contextmanager
def _defer_scipy_imports() -> Iterator[None]:
    """Make the imports in SciPy's submodules lazy.

    The mode is process-wide, so a filter excludes other code. It also excludes `scipy/__init__.py`, which
    imports a distributor's initialization for its side effects.
    """
    previous_mode = sys.get_lazy_imports()
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).startswith("scipy."))
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


with _defer_scipy_imports():
    from scipy.special import bdtr, betainc, betaincinv, chdtrc, gammaln, ndtr, ndtri, owens_t, stdtr, stdtrit
