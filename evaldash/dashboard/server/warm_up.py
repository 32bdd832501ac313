"""Background work at start-up: importing the pages' modules, then caching the Overview page's results."""

import gc
import pkgutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import takewhile

from evaldash import dashboard
from evaldash.dashboard.components.cache import StoreWatcher
from evaldash.errors import EvaldashError
lazy from evaldash.dashboard.views.overview import run_table, system_status

# Page scripts render when they are imported, and the server imports its own modules when it needs them.
SKIPPED_PACKAGES = ("evaldash.dashboard.app_pages", "evaldash.dashboard.server")


class WarmUpThread(threading.Thread):
    """Prepares the first page while the browser starts."""

    def __init__(self, watcher: StoreWatcher) -> None:
        super().__init__()
        self._watcher = watcher
        self._stop_requested = threading.Event()
        # Script threads wait for this event: concurrent imports can expose partially initialized packages.
        self.imports_finished = threading.Event()

    def run(self) -> None:
        try:
            _import_dashboard_modules()
            gc.freeze()  # later garbage collections skip the libraries' objects
        finally:
            self.imports_finished.set()
        with suppress(EvaldashError, OSError):  # the page raises the same error, and shows it
            self._cache_overview_results()

    def stop(self) -> None:
        """Cancel the remaining work, and wait for the thread to exit."""
        self._stop_requested.set()
        self.join()

    def _cache_overview_results(self) -> None:
        result_cache = self._watcher.get_current_cache()
        suites = result_cache.catalog.suites.values()
        scopes = [(suite.name, system) for suite in suites for system in suite.systems]
        for suite_name, system in self._iter_until_stopped(scopes):
            system_status.get_cached_status(result_cache, suite_name, system)
        if not self._stop_requested.is_set():
            run_table.get_run_rows(result_cache)

    def _iter_until_stopped[T](self, elements: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: not self._stop_requested.is_set(), elements)


def _import_dashboard_modules() -> None:
    for module in pkgutil.walk_packages(dashboard.__path__, f"{dashboard.__name__}."):
        if not module.name.startswith(SKIPPED_PACKAGES):
            import_module(module.name)
