"""Running the team's own eval command on a list of items, for `gate --rerun-command`."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from evaldash.api.gate import RerunRequest
from evaldash.errors import EvaldashError


class RerunCommand:
    """A shell command as the gate's `rerun_items` callback. Item ids reach it only through a file.

    Args:
        command: The shell command.
        timeout_seconds: The time limit for all of its calls together.
        work_directory: Where to create the list of ids and the results directory of each call.
    """

    def __init__(self, command: str, timeout_seconds: float, work_directory: Path) -> None:
        self._command = command
        self._timeout_seconds = timeout_seconds
        self._remaining_seconds = timeout_seconds
        self._work_directory = work_directory

    def __call__(self, request: RerunRequest) -> Path:
        """Run the command, and return the directory with its results."""
        directory = Path(mkdtemp(dir=self._work_directory))
        items_path, results_directory = directory / "items.json", directory / "rerun"
        items_path.write_text(json.dumps(request), encoding="utf-8")
        results_directory.mkdir()
        environment = os.environ | {
            "EVALDASH_ITEMS": str(items_path),
            "EVALDASH_RESULTS": str(results_directory),
            "EVALDASH_SUITE": request.suite,
            "EVALDASH_SYSTEM": request.system,
        }
        exit_code = self._run_process(environment)
        if exit_code:
            raise EvaldashError(f"the rerun command exited with code {exit_code}")
        if not any(results_directory.iterdir()):
            raise EvaldashError("the rerun command wrote no file to $EVALDASH_RESULTS")
        return results_directory

    def _run_process(self, environment: dict[str, str]) -> int:
        start_time = time.monotonic()
        # Standard output is the gate's report, so the command's goes to standard error.
        process = subprocess.Popen(
            self._command,
            shell=True,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            start_new_session=True,
        )
        try:
            return process.wait(max(self._remaining_seconds, 0))
        except subprocess.TimeoutExpired:
            raise EvaldashError(
                f"the rerun command timed out after {self._timeout_seconds:g} seconds"
            ) from None
        finally:
            self._remaining_seconds -= time.monotonic() - start_time
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
