"""Network namespaces whose packets reach each other after a delay. It needs root, and no netem."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections.abc import Iterator

TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001
MTU = 9000


def address_of(host: int) -> str:
    return f"192.0.2.{host + 1}"


def _ip(*words: object) -> None:
    subprocess.run(["ip", *map(str, words)], check=True)


def _relay(devices: list[int], delay: float, stop: threading.Event) -> None:
    waiting: collections.deque[tuple[float, bytes]] = collections.deque()
    while not stop.is_set():
        pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else 0.1
        for device in select.select(devices, [], [], pause)[0]:
            waiting.append((time.monotonic() + delay, os.read(device, MTU)))
        while waiting and waiting[0][0] <= time.monotonic():
            packet = waiting.popleft()[1]
            is_ipv4, host = packet[0] >> 4 == 4, packet[19] - 1
            if is_ipv4 and 0 <= host < len(devices):
                os.write(devices[host], packet)


@contextlib.contextmanager
def hosts(count: int, delay: float) -> Iterator[list[str]]:
    """Gives the namespaces' names. `delay` is in seconds, and each way."""
    names = [f"holdall-{os.getpid()}-{host}" for host in range(count)]
    with contextlib.ExitStack() as cleanup:
        devices = []
        for host, name in enumerate(names):
            _ip("netns", "add", name)
            cleanup.callback(_ip, "netns", "delete", name)
            devices.append(os.open("/dev/net/tun", os.O_RDWR))
            cleanup.callback(os.close, devices[-1])
            link = f"tun{os.getpid()}-{host}"
            fcntl.ioctl(devices[-1], TUNSETIFF, struct.pack("16sH22x", link.encode(), IFF_TUN_WITHOUT_HEADER))
            _ip("link", "set", link, "netns", name)
            _ip("-n", name, "address", "add", f"{address_of(host)}/24", "dev", link)
            _ip("-n", name, "link", "set", link, "up", "mtu", MTU, "txqueuelen", 10_000)
            _ip("-n", name, "link", "set", "lo", "up")
        stop = threading.Event()
        relay = threading.Thread(target=_relay, args=(devices, delay, stop))
        relay.start()
        cleanup.callback(relay.join)
        cleanup.callback(stop.set)
        yield names
