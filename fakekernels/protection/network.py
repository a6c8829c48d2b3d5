"""The system calls that name a socket. Protected code reaches those that it has opened itself."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import itertools
import os
import socket
import stat
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

from .file_calls import find
from .overlay import Overlay, failure
from .policy import is_within
from .ptrace import SystemCall

CALLS = _SOCKET, _CONNECT, _SENDTO, _SENDMSG, _BIND, _SENDMMSG = 41, 42, 44, 46, 49, 307
_UNSPECIFIED, _UNIX, _IPV4, _IPV6, _NETLINK = _FAMILIES = 0, 1, 2, 10, 16
_ADDRESS_AT = {_CONNECT: 1, _SENDTO: 4, _BIND: 1}
_MESSAGE_BYTES = 64  # struct mmsghdr
_LISTENING = "0A"


class Network:
    def __init__(self, folder: str, threads: Collection[int]) -> None:
        """`folder` takes the Unix sockets, as a path in the mirror may be too long for an address."""
        self._folder, self._threads, self._names = folder, threads, itertools.count()
        self.refused: dict[str, None] = {}

    def handle(self, call: SystemCall, overlay: Overlay, is_open: bool) -> None:
        if call.number == _SOCKET:
            if not is_open and call.int_at(0) not in _FAMILIES:
                raise failure(errno.EAFNOSUPPORT)
        elif (at := _ADDRESS_AT.get(call.number)) is None:
            for index in range(call.int_at(2) if call.number == _SENDMMSG else 1):
                pointer, size = struct.unpack("QI", call.read(call.args[1] + index * _MESSAGE_BYTES, 12))
                if pointer and size:
                    self._reach(call, overlay, call.read(pointer, min(size, 128)), is_open)
        elif call.args[at] and call.int_at(at + 1) > 0:
            address = call.read(call.args[at], min(call.int_at(at + 1), 128))
            is_bind = call.number == _BIND
            if host := self._bind(call, overlay, address) if is_bind else self._reach(call, overlay, address, is_open):
                address = struct.pack("H", _UNIX) + os.fsencode(host) + b"\0"
                call.args[at : at + 2] = call.pushed(address), len(address)

    def _bind(self, call: SystemCall, overlay: Overlay, address: bytes) -> str | None:
        if not (path := _path_of(address)) or overlay.is_writable(place := find(call, overlay, path)):
            return None
        if place.mode:
            raise failure(errno.EADDRINUSE)
        overlay.for_creating(place)
        overlay.note(place.path, host := f"{self._folder}/{next(self._names)}")
        return host

    def _reach(self, call: SystemCall, overlay: Overlay, address: bytes, is_open: bool) -> str | None:
        """Raises unless it may be reached. Gives the host of a Unix socket that the kernel would not find."""
        family = int.from_bytes(address[:2], "little")
        if (path := _path_of(address)) and not is_within(path, self._folder):
            place = find(call, overlay, path, follow=True)
            if not place.mode or not place.host:
                raise failure(errno.ENOENT)
            if stat.S_ISSOCK(place.mode) and not is_open and not is_within(place.host, self._folder):
                self._require_own(_unix_sockets(os.fsencode(path)), path)
            return place.host if place.is_moved else None
        if family == _UNIX and not (path or is_open):
            name = address[2:].replace(b"\0", b"@")
            self._require_own(_unix_sockets(name), os.fsdecode(name))
        elif family in (_IPV4, _IPV6) and not is_open:
            host = ipaddress.ip_address(address[4:8] if family == _IPV4 else address[8:24])
            host, port = getattr(host, "ipv4_mapped", None) or host, int.from_bytes(address[2:4], "big")
            if not _is_local(host):
                self.refused.update({f"{host} port {port}": None} if port else {})  # The resolver tries port 0.
                raise failure(errno.ENETUNREACH)
            self._require_own(set(_sockets_at(port)), f"{host} port {port}")
        return None

    def _require_own(self, sockets: set[str], name: str) -> None:
        others = set(sockets)
        for thread in self._threads:
            with contextlib.suppress(OSError):
                for descriptor in os.listdir(f"/proc/{thread}/fd") if others else ():
                    with contextlib.suppress(OSError):
                        others.discard(os.readlink(f"/proc/{thread}/fd/{descriptor}").removeprefix("socket:")[1:-1])
        if others:
            self.refused[name] = None
        if others or not sockets:
            raise failure(errno.ECONNREFUSED)


def _path_of(address: bytes) -> str:
    is_unix = int.from_bytes(address[:2], "little") == _UNIX
    return os.fsdecode(address[2:].partition(b"\0")[0]) if is_unix else ""


def _is_local(host: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """The route to an address of this machine begins at that address. Asking for it sends nothing."""
    if host.is_loopback or host.is_unspecified:
        return True
    try:
        with socket.socket(_IPV4 if host.version == 4 else _IPV6, socket.SOCK_DGRAM) as probe:
            probe.connect((str(host), 1))
            return ipaddress.ip_address(probe.getsockname()[0]) == host
    except OSError:
        return False


def _rows(table: str) -> Iterator[list[bytes]]:
    with contextlib.suppress(FileNotFoundError):
        yield from (line.split(None, 7 if table == "unix" else -1) for line in _lines(f"/proc/net/{table}"))


def _lines(path: str) -> list[bytes]:
    return Path(path).read_bytes().splitlines()[1:]


def _sockets_at(port: int) -> Iterator[str]:
    """The inodes of those that would take what is sent there."""
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for row in _rows(table):
            if int(row[1].rpartition(b":")[2], 16) == port and ("udp" in table or row[3].decode() == _LISTENING):
                yield row[9].decode()


def _unix_sockets(name: bytes) -> set[str]:
    return {row[6].decode() for row in _rows("unix") if row[7:] == [name]} - {"0"}
