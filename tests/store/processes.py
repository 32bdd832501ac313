"""Running commands in child processes, on runs that are easy to tell apart."""

import multiprocessing
import os
import signal
from pathlib import Path

from tests.builders import write_csv
from tests.store import process_jobs
from tests.store.helpers import dump_store

TIMEOUT_SECONDS = 120
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload([process_jobs.__name__])


class ChildProcess:
    """A process that runs `job(*arguments)` in the current directory."""

    def __init__(self, job, *arguments):
        self._result_pipe, child_pipe = PROCESS_CONTEXT.Pipe(duplex=False)
        self._process = PROCESS_CONTEXT.Process(
            target=process_jobs.run_job,
            args=(child_pipe, Path.cwd(), dict(os.environ), job, arguments),
            daemon=True,
        )
        self._process.start()
        child_pipe.close()

    def kill(self):
        self._process.kill()

    def wait_for_result(self):
        """Return the job's result, or None if the process was killed."""
        assert self._result_pipe.poll(TIMEOUT_SECONDS)
        try:
            result = self._result_pipe.recv()
        except EOFError:
            result = None
        self._process.join(TIMEOUT_SECONDS)
        assert self._process.exitcode == (-signal.SIGKILL if result is None else 0)
        if isinstance(result, Exception):
            raise result
        return result


def write_run_file(name, failure_count, run_id=None):
    """Write a run of 100 items, which `failure_count` distinguishes from other runs. Return its path."""
    rows = [
        {"item_id": f"q{number:03}", "score": int(number >= failure_count), "output": f"answer {number}"}
        for number in range(100)
    ]
    return str(write_csv(Path(f"{name}.csv"), rows, run_id=run_id or name))


def read_failure_counts(location):
    """Return each run's number of failures by run id, from its Parquet files."""
    return {run["info"].run_id: run["results"]["score"]["score"].count(0) for run in dump_store(location)}
