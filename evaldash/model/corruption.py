"""Stored runs that cannot be read."""

from msgspec import Struct

from evaldash.errors import StoreError


class CorruptRun(Struct, frozen=True):
    """A stored run with a missing or corrupt file.

    Attributes:
        key_prefix: Where the file is, relative to the store's root.
        problem: The file's name and what is wrong with it.
        suite: The run's suite; None if the manifest itself is corrupt.
        run_id: The run's id; None if the manifest itself is corrupt.
    """

    key_prefix: str
    problem: str
    suite: str | None = None
    run_id: str | None = None

    @property
    def description(self) -> str:
        """A sentence that names the run and the problem."""
        if self.run_id:
            return f"Run {self.run_id!r} of suite {self.suite!r} is damaged: {self.problem}."
        return f"The run in {self.key_prefix} is damaged: {self.problem}."

    def __str__(self) -> str:
        return f"{self.description} Import it again, or quarantine it with `evaldash check --repair`."


class CorruptRunError(StoreError):
    """A run that was asked for has a missing or corrupt file."""

    def __init__(self, corrupt_run: CorruptRun) -> None:
        super().__init__(str(corrupt_run))
        self.corrupt_run = corrupt_run
