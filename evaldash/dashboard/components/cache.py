"""The current workspace and the results computed from it, shared by all sessions."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, Concatenate, cast

import streamlit as st
from cachetools import LRUCache, cached

from evaldash.api.verdict_records import list_verdict_entries
from evaldash.api.workspace import Catalog, Workspace, open_store
from evaldash.dashboard.components.memory_size import estimate_size_bytes
from evaldash.dashboard.server.config import ServerConfig
from evaldash.errors import EvaldashError
from evaldash.gating.policy_file import DEFAULT_FILE

CACHE_BYTES = 400 * 2**20

# Keys of `st.session_state`.
WATCHER_KEY = "watcher"
RESULT_CACHE_KEY = "workspace"


class ResultCache:
    """The results for one version of the store, policy and baselines. Any change creates a new instance.

    Attributes:
        server_config: The server's configuration.
        store: The workspace.
        catalog: The runs of this version.
        records_version: Identifies the sign-offs, verdict records and baseline files of this version.
        policy_path: The policy file, if there is one.
        project_directory: The directory that the paths of baseline files are relative to.
        token: Identifies this instance without keeping it alive.
    """

    def __init__(
        self, server_config: ServerConfig, store: Workspace, catalog: Catalog, records_version: Hashable
    ) -> None:
        self.server_config = server_config
        self.store = store
        self.catalog = catalog
        self.records_version = records_version
        self.policies = store.policies
        self.policy_path = self.policies.path
        self.project_directory = _get_project_directory(server_config, self.policy_path)
        self.token = object()
        results: LRUCache[Hashable, Any] = LRUCache(CACHE_BYTES, getsizeof=_measure_entry)
        memoize = cached(results, key=lambda key, compute: key, condition=threading.Condition())
        self._compute_once = memoize(lambda key, compute: compute())

    def call_cached[**P, T](
        self, function: Callable[Concatenate[Workspace, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return `function(workspace, *args, **kwargs)`, cached by the function's code and the arguments."""
        if function.__closure__:
            raise TypeError("A cached function must not be a closure. Pass its variables as arguments.")
        key = function.__code__, args, frozenset(kwargs.items())
        return self.get_or_compute(key, lambda: function(self.store, *args, **kwargs))

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result cached under `key`. Concurrent misses share one call of `compute`."""
        return cast(T, self._compute_once(key, compute))


class StoreWatcher:
    """Provides the `ResultCache` that matches the current store, policy and baselines."""

    def __init__(self, server_config: ServerConfig) -> None:
        self.server_config = server_config
        self._workspace: Workspace | None = None
        self._policy_version: Hashable = None
        self._result_cache: ResultCache | None = None
        self._lock = threading.Lock()

    def get_current_cache(self) -> ResultCache:
        """Return the previous cache if nothing changed, and otherwise a new, empty one."""
        with self._lock:
            workspace = self._open_workspace()
            catalog = workspace.catalog()
            records_version = self._compute_records_version(workspace)
            cache = self._result_cache
            if cache is None or cache.catalog is not catalog or cache.records_version != records_version:
                cache = ResultCache(self.server_config, workspace, catalog, records_version)
                self._result_cache = cache
            return cache

    def compute_version(self) -> Hashable:
        """Return a value that changes when the workspace, or the error that prevents opening it, changes."""
        try:
            return self.get_current_cache().token
        except (EvaldashError, OSError) as error:
            return str(error)

    def _open_workspace(self) -> Workspace:
        """Return the workspace, which is opened again if the policy file changed."""
        default_path = self.server_config.directory / DEFAULT_FILE
        policy_path = self.server_config.policy or (default_path if default_path.exists() else None)
        policy_version = policy_path and _get_file_version(policy_path)
        if self._workspace is None or self._policy_version != policy_version:
            self._workspace = open_store(self.server_config.store, policy=policy_path)
            self._policy_version = policy_version
        return self._workspace

    def _compute_records_version(self, workspace: Workspace) -> Hashable:
        directory = _get_project_directory(self.server_config, workspace.policies.path)
        configured_paths = [directory / path for path in _find_baseline_paths(workspace.policies.table)]
        baseline_versions = frozenset(
            map(_get_file_version, [*directory.glob("baselines/*"), *configured_paths])
        )
        return workspace.get_signoff_version(), list_verdict_entries(workspace), baseline_versions


def get_server_config() -> ServerConfig:
    """Return the configuration of the running server."""
    return cast(ServerConfig, st.session_state[WATCHER_KEY].server_config)


def get_result_cache() -> ResultCache:
    """Return the cache of this script run. A session references it weakly, so an idle tab retains nothing."""
    cache = st.session_state[RESULT_CACHE_KEY]() or st.session_state[WATCHER_KEY].get_current_cache()
    return cast(ResultCache, cache)


def start_rerun(watcher: StoreWatcher) -> ResultCache:
    """Return the cache for a new script run. While the caller holds it, the page sees one list of runs."""
    cache = watcher.get_current_cache()
    st.session_state[RESULT_CACHE_KEY] = weakref.ref(cache)
    return cache


def call_cached[**P, T](
    function: Callable[Concatenate[Workspace, P], T], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Return `function(workspace, *args, **kwargs)`, cached until the workspace changes. Do not mutate it."""
    return get_result_cache().call_cached(function, *args, **kwargs)


def _measure_entry(value: object) -> int:
    """Return the size of `value`, capped so that the cache accepts even the largest result."""
    return min(estimate_size_bytes(value), CACHE_BYTES)


def _get_project_directory(server_config: ServerConfig, policy_path: Path | None) -> Path:
    return policy_path.parent if policy_path else server_config.directory


def _find_baseline_paths(policy_table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the value of every `baseline` key in `policy_table` and its nested tables."""
    for key, value in policy_table.items():
        if isinstance(value, Mapping):
            yield from _find_baseline_paths(value)
        elif key == "baseline":
            yield str(value)


def _get_file_version(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return path
    return path, status.st_mtime_ns, status.st_size
