"""The `serve` and `demo` commands, and the options that they have in common with `streamlit run app.py`."""

import argparse
import signal
from collections.abc import Sequence
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evaldash.api.workspace import is_store, resolve_store_location
from evaldash.cli.common import add_scope_arguments, add_store_arguments
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.dashboard.server.config import LOOPBACK_ADDRESS, AccessConfig, ServerConfig
from evaldash.dashboard.server.launch import open_listener, run_server
from evaldash.errors import EvaldashError, InputError
from evaldash.reports.blocks import Block, Bullets, Heading
lazy from evaldash.api.ingest import import_sources
lazy from evaldash.api.workspace import open_store
lazy from evaldash.cli.progress import show_progress_bar
lazy from evaldash.dashboard.server.app import build_app_arguments, get_streamlit_address
lazy from evaldash.demo.workspace import build_demo
lazy from evaldash.reports.ingest import build_ingest_report
lazy from evaldash.reports.text import render_text

STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # by name, because Windows has no SIGHUP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `serve` or `demo` to `parser`."""
    parser.add_argument("--port", type=int, help="default: the first free one from 8501")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    parser.add_argument(
        "--address",
        default=LOOPBACK_ADDRESS,
        help=f"the address to listen on (default: {LOOPBACK_ADDRESS}, this machine only)",
    )
    _add_access_arguments(parser)
    if parser.get_default("command") == "demo":
        parser.add_argument("--store", help=argparse.SUPPRESS)  # every command accepts it; `demo` ignores it
        return
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a store, or results files to serve from a temporary store"
    )
    add_store_arguments(parser)
    add_scope_arguments(parser)
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    """Serve the dashboard until a stop signal arrives, and return the exit code."""
    access_config = _build_access_config(args, args.address)
    with ExitStack() as exit_stack, suppress(KeyboardInterrupt):
        _install_signal_handlers(exit_stack)
        listener = exit_stack.enter_context(open_listener(args.address, args.port))
        is_demo = args.command == "demo"
        server_config = _prepare_demo(exit_stack) if is_demo else _prepare_store(args, exit_stack)
        server_config = replace(server_config, access_config=access_config)
        run_server(server_config, listener, open_browser=not args.no_browser)
    return 0


def parse_app_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """Return the keyword arguments of `st.App` for `streamlit run app.py`. Exits with code 2 on an error.

    Args:
        argv: The command-line arguments after `--`.
    """
    parser = argparse.ArgumentParser(prog="streamlit run app.py --", allow_abbrev=False)
    add_store_arguments(parser)
    _add_access_arguments(parser)
    args = parser.parse_args(argv)
    try:
        server_config = ServerConfig(
            resolve_store_location(args.store) if args.store else None,
            policy=_to_absolute_path(args.policy),
            access_config=_build_access_config(args, get_streamlit_address()),
        )
        return build_app_arguments(server_config)
    except EvaldashError as error:
        parser.error(str(error))


def _add_access_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sharing with a team")
    group.add_argument(
        "--login", type=Path, metavar="FILE", help="an OpenID Connect provider, viewers and approvers"
    )
    group.add_argument("--anyone-may-read", action="store_true", help="allow reading without a login")
    group.add_argument("--url", help="the public URL, such as https://evals.example.com")


def _build_access_config(args: argparse.Namespace, address: str) -> AccessConfig:
    return AccessConfig(
        address=address,
        url=args.url,
        login_file=_to_absolute_path(args.login),
        anyone_may_read=args.anyone_may_read,
    )


def _install_signal_handlers(exit_stack: ExitStack) -> None:
    """Make every stop signal raise `KeyboardInterrupt`, so that `exit_stack` deletes temporary files."""
    for stop_signal in signal.Signals:
        if stop_signal.name not in STOP_SIGNAL_NAMES:
            continue
        if stop_signal.name == "SIGHUP" and signal.getsignal(stop_signal) == signal.SIG_IGN:
            continue  # the process runs under nohup
        previous_handler = signal.signal(stop_signal, signal.default_int_handler)
        exit_stack.callback(signal.signal, stop_signal, previous_handler)


def _prepare_demo(exit_stack: ExitStack) -> ServerConfig:
    """Generate the demo in a temporary directory, and return a configuration that serves it."""
    print("Generating six months of demo runs...", flush=True)
    directory = _create_temporary_directory(exit_stack)
    exit_stack.enter_context(chdir(directory))  # so that no relative path resolves to the user's files
    return ServerConfig(build_demo(directory).path, directory=directory, kind="demo")


def _prepare_store(args: argparse.Namespace, exit_stack: ExitStack) -> ServerConfig:
    """Return a configuration for the store that `args` names, or for a temporary store of its files."""
    paths = [resolve_store_location(path) for path in args.paths]
    if paths and args.store:
        raise InputError("Pass either paths or --store, not both. `evaldash ingest` adds files to a store.")
    if len(paths) > 1 or (paths and isinstance(paths[0], Path) and not is_store(paths[0])):
        return _import_files(args, _create_temporary_directory(exit_stack))
    if args.suite or args.system or get_read_arguments(args):
        raise InputError("Options for reading results require files to read: `evaldash serve FILES`.")
    location = paths[0] if paths else args.store
    return ServerConfig(
        resolve_store_location(location) if location else None, policy=_to_absolute_path(args.policy)
    )


def _import_files(args: argparse.Namespace, store_path: Path) -> ServerConfig:
    """Import `args.paths` into a new store at `store_path`, and print the files that could not be read."""
    options = {"suite": args.suite, "system": args.system, **get_read_arguments(args)}
    workspace = open_store(store_path, policy=args.policy)
    with show_progress_bar() as progress:
        report = import_sources(workspace, args.paths, progress=progress, **options)
    import_errors = tuple(map(str, report.failures))
    if not report.files:
        raise InputError("\n".join(import_errors))

    blocks: list[Block] = list(build_ingest_report(report))
    if import_errors:
        blocks += [Heading("Could not be read"), Bullets(import_errors)]
    print(render_text(blocks), end="\n\n")
    return ServerConfig(
        store_path, policy=_to_absolute_path(args.policy), kind="files", import_errors=import_errors
    )


def _create_temporary_directory(exit_stack: ExitStack) -> Path:
    return Path(exit_stack.enter_context(TemporaryDirectory(prefix="evaldash-", ignore_cleanup_errors=True)))


def _to_absolute_path(path: str | Path | None) -> Path | None:
    return Path(path).expanduser().absolute() if path else None
