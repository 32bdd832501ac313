"""A MinIO server and a fault-injecting proxy, both on the loopback interface."""

import contextlib
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from dataclasses import dataclass, field

import botocore.session

ACCESS_KEY = "dummy"
SECRET_KEY = "dummy-secret"
BUCKET_NAME = "evals"
STARTUP_TIMEOUT_SECONDS = 60


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_environment(port):
    """Return the variables that direct S3 clients to `port`. Without keys, clients query a cloud."""
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


def is_provider_variable(name):
    """Return whether the environment variable `name` could direct a client to a real account."""
    return name.startswith(("AWS_", "GOOGLE_", "AZURE_"))


@contextlib.contextmanager
def run_minio(directory):
    """Start MinIO with its data in `directory`, create the bucket `BUCKET_NAME`, and yield the port."""
    port = find_free_port()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
    }
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", directory / "certs", directory / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            _wait_until_ready(process, port)
            client = botocore.session.Session().create_client(
                "s3",
                region_name="us-east-1",
                endpoint_url=f"http://127.0.0.1:{port}",
                aws_access_key_id=ACCESS_KEY,
                aws_secret_access_key=SECRET_KEY,
            )
            client.create_bucket(Bucket=BUCKET_NAME)
            yield port
        finally:
            process.kill()


def _wait_until_ready(process, port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/minio/health/cluster"):
            return
        time.sleep(0.05)
    raise RuntimeError(f"MinIO did not start on port {port}.")


@dataclass(kw_only=True)
class Request:
    """One HTTP request through the proxy. `end_time` is when its response was sent."""

    method: str
    target: str
    head: bytes
    start_time: float
    end_time: float = float("inf")
    is_finished: threading.Event = field(default_factory=threading.Event)


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards HTTP/1.1 requests to `upstream_port` and records them. Use it in a `with` statement.

    Attributes:
        requests: Every request so far, in order of arrival.
        latency_seconds: The delay that is added to each request.
        select_fault: Called with each `Request`. It returns None, or one of these faults:
            `drop_request` closes the connection without forwarding the request;
            `drop_response` forwards the request, then closes the connection;
            `truncate_response` closes the connection before the response's last byte;
            `hang` never responds;
            `ignore_condition` forwards a conditional put as one whose condition holds;
            an HTTP status code responds with that status without forwarding the request.
    """

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, upstream_port, *, latency_seconds=0.0):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.port = self.server_address[1]
        self.upstream_port = upstream_port
        self.latency_seconds = latency_seconds
        self.requests = []
        self.select_fault = lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def count_round_trips(self):
        """Return the length of the longest sequence of recorded requests of which no two overlap."""
        round_trip_count = 0
        previous_end_time = 0.0
        for request in sorted(self.requests, key=lambda request: request.end_time):
            if request.start_time >= previous_end_time:
                round_trip_count += 1
                previous_end_time = request.end_time
        return round_trip_count


class _ProxyHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream,
            upstream.makefile("rb") as upstream_reader,
        ):
            while self._forward_request(upstream, upstream_reader):
                pass

    def _forward_request(self, upstream, upstream_reader):
        """Handle one request, and return whether the connection stays open."""
        head = _read_head(self.rfile)
        if not head:
            return False
        body = _read_body(self.rfile, head)
        method, target, _ = head.decode().split(" ", 2)
        request = Request(method=method, target=target, head=head, start_time=time.monotonic())
        self.server.requests.append(request)
        try:
            return self._respond(request, body, upstream, upstream_reader)
        finally:
            request.is_finished.set()

    def _respond(self, request, body, upstream, upstream_reader):
        fault = self.server.select_fault(request)
        time.sleep(self.server.latency_seconds)
        if fault == "hang":
            self.rfile.read()
        if fault in ("hang", "drop_request"):
            return False
        if isinstance(fault, int):
            self.wfile.write(b"HTTP/1.1 %d Injected\r\nContent-Length: 0\r\n\r\n" % fault)
            return True
        upstream.sendall(request.head + body)
        response_head = _read_head(upstream_reader)
        if not response_head:
            return False  # MinIO closes a connection after some errors
        response = response_head
        if request.method != "HEAD":
            response += _read_body(upstream_reader, response_head)
        if fault == "ignore_condition" and response.startswith(b"HTTP/1.1 412"):
            # The header is signed, so it cannot be removed from the request.
            response = b'HTTP/1.1 200 OK\r\nETag: "0"\r\nContent-Length: 0\r\n\r\n'
        request.end_time = time.monotonic()
        if fault == "drop_response":
            return False
        self.wfile.write(response[:-1] if fault == "truncate_response" else response)
        # MinIO closes the connection after status 412 without saying so.
        is_closed = response_head.startswith(b"HTTP/1.1 412") or b"connection: close" in response_head.lower()
        return fault != "truncate_response" and not is_closed


def _read_head(reader):
    """Return a message's start line and headers, or no bytes if the connection is closed."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        line = reader.readline()
        if not line:
            return b""
        head += line
    return head


def _read_body(reader, head):
    if b"transfer-encoding: chunked" not in head.lower():
        length_match = re.search(rb"\ncontent-length: (\d+)", head.lower())
        return reader.read(int(length_match[1])) if length_match else b""
    body = b""
    while True:
        size_line = reader.readline()
        chunk_size = int(size_line, 16)
        body += size_line + reader.read(chunk_size + len(b"\r\n"))
        if chunk_size == 0:
            return body
