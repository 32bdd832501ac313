"""Loaded by every server that the tests start: it reports and stops any attempt to reach another machine."""

import sys

LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0")


def refuse_outbound(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        print("OUTBOUND", event, host, file=sys.stderr, flush=True)
        raise PermissionError(f"The tests allow no connection to {host}.")


sys.addaudithook(refuse_outbound)
