"""The server's memory under concurrent users: `python -m benchmarks.dashboard_memory DIRECTORY`. Linux only.

DIRECTORY has a store in .evaldash, such as one from benchmarks/stores.py. Each user is a WebSocket client
that requests mostly uncached views, so the cache fills and then has to evict results.
"""

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from urllib.parse import urlencode

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import ClientConnection, connect

import evaldash
from benchmarks.speed.timing import print_table_header, print_table_row
from evaldash.model.suite import Suite
from tests.dashboard.browser_driver import Server, start_server


def select_view(suite: Suite, view_index: int) -> tuple[str, dict[str, object]]:
    """Return the page name and the URL parameters of the view number `view_index`."""
    run_id = suite.runs[-1 - view_index % (len(suite.runs) - 1)].run_id
    views = [
        ("compare", {"baseline": suite.runs[0].run_id, "candidate": run_id}),
        ("items", {"item": f"item-{view_index:07}"}),
        ("drift", {"arl": 500 + view_index}),
        ("sign-off", {"candidate": run_id}),
        ("", {}),
        ("plan", {}),
        ("compare", {"candidate": run_id}),
    ]
    return views[view_index % len(views)]


def request_view(connection: ClientConnection, suite: Suite, view_index: int) -> None:
    """Request a view over Streamlit's protocol, and wait until its script has finished."""
    page_name, parameters = select_view(suite, view_index)
    request = BackMsg()
    request.rerun_script.page_name = page_name
    request.rerun_script.query_string = urlencode({"suite": suite.name, **parameters})
    connection.send(request.SerializeToString())
    for message in connection:
        if ForwardMsg.FromString(message).HasField("script_finished"):
            return


def open_connection(server: Server) -> ClientConnection:
    url = f"{server.url.replace('http', 'ws', 1)}/_stcore/stream"
    return connect(url, subprotocols=["streamlit"], max_size=None, proxy=None, ping_interval=None)


def read_memory_megabytes(server: Server, field_name: str) -> int:
    """Return the field `field_name` of the server's /proc status: VmRSS is current, and VmHWM the peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field_name}:\s*(\d+)", status)[1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--users", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    suite = evaldash.open_store(args.directory / ".evaldash").catalog().get_suite()
    with start_server(args.directory) as server, ExitStack() as stack, ThreadPoolExecutor(args.users) as pool:
        connections = [stack.enter_context(open_connection(server)) for _ in range(args.users)]
        print_table_header("Views", "Wall s", "MB", "Peak MB")
        start_time = time.perf_counter()
        for round_index in range(args.rounds):
            view_indices = range(round_index * args.users, (round_index + 1) * args.users)
            list(pool.map(request_view, connections, repeat(suite), view_indices))
            if "Traceback" in server.log:
                raise SystemExit(f"The server logged an exception:\n{server.log}")
            print_table_row(
                view_indices.stop,
                round(time.perf_counter() - start_time),
                read_memory_megabytes(server, "VmRSS"),
                read_memory_megabytes(server, "VmHWM"),
            )


if __name__ == "__main__":
    main()
