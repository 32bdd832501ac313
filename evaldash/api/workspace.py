"""The workspace: a parsed policy, an optional store, and each suite's holdout set."""

import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import pyarrow as pa

from evaldash.backends import is_url
from evaldash.backends.base import StoreUnavailableError
from evaldash.errors import InputError
from evaldash.gating.policy_file import (
    BASELINE_DIRECTORY,
    DEFAULT_FILE,
    Policies,
    find_project_root,
    list_search_directories,
    load_policies,
)
from evaldash.model.arrays import StringArray
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.model.suite import Suite
from evaldash.store.catalog import RELATIVE_NAMES, Catalog
from evaldash.store.layout import SIGNOFFS_PREFIX, is_store
from evaldash.store.store import Store
lazy from evaldash.gating.baseline import SignOff
lazy from evaldash.store.holdout import read_holdout_ids
lazy from evaldash.store.signoffs import read_signoffs

__all__ = [
    "DEFAULT_STORE_DIRECTORY",
    "RELATIVE_NAMES",
    "Catalog",
    "PathLike",
    "Workspace",
    "is_store",
    "is_url",
    "open_store",
    "resolve_store_location",
    "resolve_workspace",
    "to_workspace",
]

type PathLike = str | os.PathLike[str]

DEFAULT_STORE_DIRECTORY = ".evaldash"


class Workspace:
    """A policy and the store that is read through it. Threads may share one instance.

    Attributes:
        policies: The policy file, parsed once when the workspace is opened.
        store_warning: What a view from `tolerate_outage` could not load, or None if its store has not failed.
    """

    def __init__(self, policies: Policies, store: Store | None = None) -> None:
        self.policies = policies
        self._store = store
        self.store_warning: str | None = None
        self._is_pinned = False
        self._is_store_optional = False

    def __repr__(self) -> str:
        return f"Workspace(store={self._store!r}, policy={self.policies.path!r})"

    @property
    def has_store(self) -> bool:
        """Whether a store was given. Its directory need not exist yet."""
        return self._store is not None

    @property
    def store_exists(self) -> bool:
        """Whether the store's directory has been created by an import. True for any store in a bucket."""
        return self.has_store and (self.store.backend.is_remote or is_store(self.path))

    @property
    def store(self) -> Store:
        """The store. Raises `InputError` if the workspace has none."""
        if self._store is None:
            raise InputError("This function needs a store, but `store` is None. Pass `open_store()`.")
        return self._store

    @property
    def path(self) -> Path:
        """The store's directory, or for a store in a bucket, the directory of its local cache."""
        return self.store.path

    @property
    def location(self) -> str:
        """The store's absolute path or URL."""
        return self.store.backend.location

    @property
    def policy_path(self) -> Path:
        """The policy file, or if there is none yet, where `init` creates it."""
        return self.policies.path or self.policies.root / DEFAULT_FILE

    def catalog(self) -> Catalog:
        """Return the stored runs, grouped into suites and systems."""
        return self.store.catalog()

    def pin_catalog(self) -> Workspace:
        """Return a view that lists the store once, so that concurrent imports do not affect one call."""
        if self._is_pinned or not self.has_store:
            return self
        view = Workspace(self.policies, self.store.pin_listing())
        view._is_pinned = True
        return view

    def pin_remote_catalog(self) -> Workspace:
        """Return the workspace for one import, which lists a remote store before it writes but not after."""
        return self.pin_catalog() if self.store.backend.is_remote else self

    def tolerate_outage(self, sources: Iterable[object]) -> Workspace:
        """Return a pinned view for one gate, which has no store if the store's server is unavailable.

        Args:
            sources: The candidate, the baseline and the reruns. If one of them has to come from the store,
                an outage is an error as usual.
        """
        if not self.has_store:
            return self
        view = Workspace(self.policies, self.store).pin_catalog()
        view._is_store_optional = not any(map(_requires_store, sources))
        view.call_with_fallback(lambda: view.has_store and view.catalog())
        return view

    def call_with_fallback[T](self, function: Callable[[], T]) -> T:
        """Return `function()`. If an optional store is unavailable, detach it and call `function` again."""
        try:
            return function()
        except StoreUnavailableError as error:
            if not (self._is_store_optional and self.has_store):
                raise
            self._store = None
            self.store_warning = (
                f"{error} The gate ran without the store's history, sign-off records and holdout marks, "
                "and could not save its verdict there."
            )
        return function()

    def load(self, info: RunInfo) -> Run:
        """Return the results of the stored run `info`."""
        return self.store.load(info)

    def find_suite(self, name: str) -> Suite | None:
        """Return the suite `name`, or None if no stored run belongs to it."""
        return self.catalog().suites.get(name) if self.has_store else None

    def find_run(self, info: RunInfo) -> Run | None:
        """Return the stored run with the id and content hash of `info`, or None if there is none."""
        suite = self.find_suite(info.suite)
        stored = suite.runs_by_id.get(info.run_id) if suite else None
        if stored is None or stored.content_hash != info.content_hash:
            return None
        return self.load(stored)

    def get_system(self, info: RunInfo) -> str:
        """Return the name of the system that the run `info` belongs to. The run need not be stored."""
        suite = self.find_suite(info.suite)
        return suite.get_system_name(info) if suite else info.system or DEFAULT_NAME

    def get_holdout_ids(self, suite: str) -> StringArray:
        """Return the ids that any stored run of `suite` marks as holdout. No output may show them."""
        return read_holdout_ids(self.store, suite) if self.has_store else pa.array([], pa.string())

    def list_holdout_ids(self, runs: Iterable[RunInfo]) -> list[StringArray]:
        """Return the holdout ids of each suite that one of `runs` belongs to."""
        return [self.get_holdout_ids(suite) for suite in {run.suite for run in runs}]

    def get_signoff_version(self) -> Hashable:
        """Return a value that changes whenever the store records a sign-off."""
        return self.store.backend.list_entries(SIGNOFFS_PREFIX)

    def read_signoffs(self, suite: str) -> list[SignOff]:
        """Return the store's sign-off records for every system of `suite`, oldest first."""
        if not self.has_store:
            return []
        return [SignOff(**record) for record in read_signoffs(self.store, suite)]


def open_store(path: PathLike | None = None, *, policy: PathLike | None = None) -> Workspace:
    """Open a store and its policy. The first import creates the store's directory.

    Args:
        path: The store's directory, or its s3://, gs:// or az:// URL. Defaults to $EVALDASH_STORE, or else
            to the project's `.evaldash`.
        policy: The policy file. Defaults to the project's `evaldash.toml`, if there is one.
    """
    location = path or os.environ.get("EVALDASH_STORE") or find_default_store()
    policies = load_policies(policy)
    # A `Path` would collapse the `//` of a URL, and so turn it into a relative directory.
    return Workspace(policies, Store(os.path.expanduser(location), policies.get_settings))  # noqa: PTH111


def resolve_store_location(location: PathLike) -> Path | str:
    """Return `location` as an absolute path, or unchanged if it is a URL."""
    return os.fspath(location) if is_url(location) else Path(location).expanduser().absolute()


def find_default_store() -> Path:
    """Return the nearest `.evaldash` up to the repository root, but none above the policy or baselines.

    If there is none yet, returns the path beside the policy or baselines, or else in the working directory.
    """
    root = find_project_root()
    has_project_files = (root / DEFAULT_FILE).exists() or (root / BASELINE_DIRECTORY).is_dir()
    for directory in list_search_directories():
        if (directory / DEFAULT_STORE_DIRECTORY).is_dir() or (has_project_files and directory == root):
            return directory.resolve() / DEFAULT_STORE_DIRECTORY
    return Path(DEFAULT_STORE_DIRECTORY)


def to_workspace(store: Workspace | Store | None, policy: PathLike | None = None) -> Workspace:
    """Return an API function's `store` argument as a workspace.

    Args:
        store: The argument. None gives a workspace with a policy and no store.
        policy: A policy file that replaces the one that `store` was opened with.
    """
    if isinstance(store, Workspace):
        if policy is None:
            return store
        store = store.store if store.has_store else None
    elif not isinstance(store, Store | None):
        raise InputError(f"store must be the result of `open_store()` or None, got {type(store).__name__}.")
    policies = load_policies(policy)
    return Workspace(policies, Store(store.backend, policies.get_settings) if store else None)


def resolve_workspace(store: Workspace | Store | None, policy: PathLike | None = None) -> Workspace:
    """Return the workspace for one API call that reads runs: `to_workspace`, with the catalog pinned."""
    return to_workspace(store, policy).pin_catalog()


def _requires_store(source: object) -> bool:
    """Return whether `source` is a string that cannot name a file or standard input."""
    if not isinstance(source, str) or source == "-":
        return False
    return source in RELATIVE_NAMES or not os.path.exists(source)  # noqa: PTH110 (Path raises on a long name)
