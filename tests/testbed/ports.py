"""Keeps a site's fixed ports for its daemons."""

import socket
from contextlib import ExitStack, contextmanager

import psutil

from tests.testbed.waiting import wait_for


@contextmanager
def reserved(ports):
    """
    Where the kernel's ephemeral range covers these ports, any outgoing connection can take one while its daemon is
    down. The kernel passes over a port that is bound, and a daemon with SO_REUSEADDR can still listen on it.
    """
    with ExitStack() as holders:
        for port in ports:
            holder = holders.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # A connection that had the port keeps it for a minute after its end.
            wait_for(lambda holder=holder, port=port: _take(holder, port), 90, f"port {port} to be free")
        yield


def _take(holder, port):
    try:
        holder.bind(("127.0.0.1", port))
    except OSError:  # fine if it is a daemon of a site that is up already
        return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in psutil.net_connections())
    return True
