"""The jobs that test_processes.py runs in child processes, forked from a server that has imported this."""

import contextlib
import errno
import importlib
import io
import os
import pkgutil
import resource
import signal
import sys
import traceback
from pathlib import Path

# Each child process would otherwise import these again.
import pandas  # noqa: F401
import pyarrow.parquet  # noqa: F401
import scipy.special  # noqa: F401

import evaldash
from evaldash.api.history import load_history
from evaldash.cli import main
from tests.builders import CliResult

NOBODY_USER_ID = 65534
FILE_OPERATIONS = ("mkdir", "rename", "replace", "fsync", "rmdir", "link", "unlink", "write", "flush", "open")


def run_job(result_pipe, directory, environment, job, arguments):
    """Call `job(*arguments)` in `directory`, and send its result or its traceback through `result_pipe`."""
    os.chdir(directory)
    # The fork server has the environment of the test that started it.
    os.environ.clear()
    os.environ.update(environment)
    try:
        result_pipe.send(job(*arguments))
    except BaseException:
        result_pipe.send(RuntimeError(traceback.format_exc()))


def run_command(*argv):
    with (
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        return CliResult(main(argv), stdout.getvalue(), stderr.getvalue())


def run_commands_after_barrier(barrier, commands):
    barrier.wait()
    return [run_command(*argv) for argv in commands]


def poll_history(barrier, stop_event):
    """Read the history through one handle until `stop_event`, as a dashboard does. Return each run count."""
    workspace = evaldash.open_store()
    run_counts = []
    barrier.wait()
    while True:
        is_last_read = stop_event.is_set()
        assert not workspace.catalog().unreadable
        history = load_history(workspace)
        assert not history.corrupt_runs
        assert not history.status.any()
        run_counts.append(len(history.runs))
        if is_last_read:
            return run_counts


def run_with_fault(operation_index, inject_fault, argv):
    """Run a command, and call `inject_fault` before the file operation with the index `operation_index`.

    Operations are counted from the first `mkdir`, because the number of reads before it depends on the store.
    Return the command's result and the number of operations.
    """
    operation_count = 0

    def count_operation(frame, event, function):
        nonlocal operation_count
        if event != "c_call" or function.__name__ not in FILE_OPERATIONS:
            return
        has_started = operation_count > 0 or function.__name__ == "mkdir"
        if has_started and not isinstance(function.__self__, io.StringIO | str):
            operation_count += 1
            if operation_count == operation_index + 1:
                inject_fault()

    sys.setprofile(count_operation)
    result = run_command(*argv)
    sys.setprofile(None)
    return result, operation_count


def count_file_operations(*argv):
    result, operation_count = run_with_fault(-1, None, argv)
    assert result.exit_code == 0, result.stderr
    return operation_count


def run_until_killed(operation_index, *argv):
    result, _ = run_with_fault(operation_index, lambda: os.kill(os.getpid(), signal.SIGKILL), argv)
    return result


def run_until_disk_is_full(operation_index, *argv):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    result, _ = run_with_fault(operation_index, raise_disk_full, argv)
    return result


def run_with_file_size_limit(max_bytes, *argv):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    return run_command(*argv)


def run_on_read_only_store(commands):
    """Run `commands` on the store `store` without write permission.

    Root ignores permissions, so it switches to `nobody`, who may be unable to import modules. The commands
    therefore run on the store `warm-up` first.
    """
    for argv in commands:
        run_command(*argv, "--store", "warm-up")
    for path in [Path("store"), *Path("store").rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    if os.getuid() == 0:
        os.setuid(NOBODY_USER_ID)
    return [run_command(*argv, "--store", "store") for argv in commands]


def _import_command_modules():
    """Import the modules that commands import lazily, so that no child process has to."""
    for package_name in ("api", "cli", "gating", "readers", "reports", "store"):
        package = importlib.import_module(f"evaldash.{package_name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith((".serve", ".demo")):
                importlib.import_module(module.name)


_import_command_modules()
