"""The files as protected code sees them: the real ones, beneath its own changes.

What it writes lies in a folder that mirrors the root. What it has deleted or renamed is only remembered.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Sequence
from typing import NamedTuple

from .changed_names import TABLE, ChangedNames
from .policy import is_within

_MOST_LINKS = 40


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Place(NamedTuple):
    path: str  # As the code knows it, without symbolic links. The root is "".
    host: str | None  # Where the kernel finds it. None if the code has deleted it.
    mode: int  # 0 if nothing is there.
    folder: str | None  # The host of its parent, if that exists.
    is_moved: bool  # The kernel would not find it by the name that was given.
    is_stream: bool = False  # A descriptor's link in /proc that leads to no file of the user's.


def _mode(host: str | None) -> int:
    try:
        return 0 if host is None else os.lstat(host or "/").st_mode
    except OSError:
        return 0


class Overlay:
    def __init__(self, mirror: str, writable: Sequence[str], names: ChangedNames, beneath: Overlay | None) -> None:
        self.mirror, self._names, self._writable = mirror, names, [each.rstrip("/") for each in writable]
        self.mirrors: list[str] = [mirror, *(beneath.mirrors if beneath else ())]
        # For each folder, the hosts of the names that the code has changed in it.
        self.changes: dict[str, dict[str, str | None]] = (
            {path: dict(hosts) for path, hosts in beneath.changes.items()} if beneath else {}
        )

    def as_seen(self, host: str) -> str:
        return next((host[len(each) :] for each in self.mirrors if host.startswith(each + "/")), host)

    def find(self, given: str, follow: bool = False, thread: int = 0) -> Place:
        """Walks an absolute path as the kernel does. `follow` applies to a link at its end."""
        if given == TABLE:
            return Place(given, self._names.host, stat.S_IFREG, None, True)
        path = self.as_seen(given)
        steps, is_moved, links = path.rstrip("/").split("/")[::-1], path != given, 0
        trail = [("", "")]
        while steps:
            if (name := steps.pop()) in ("", ".", ".."):
                trail = trail[: -1 if name == ".." and len(trail) > 1 else None]
                continue
            parent, folder = trail[-1]
            name = str(thread) if parent == "/proc" and name in ("self", "thread-self") else name
            path, changes = f"{parent}/{name}", self.changes.get(parent, {})
            host = changes.get(name, f"{folder}/{name}")
            is_moved |= name in changes
            if stat.S_ISDIR(mode := _mode(host)) and host:
                trail.append((path, host))
            elif host and stat.S_ISLNK(mode) and (steps or follow):
                target = os.readlink(host)
                if not steps and is_within(path, "/proc") and _is_stream(target, mode, parent):
                    return Place(path, host, mode, folder, False, True)
                if (links := links + 1) > _MOST_LINKS:
                    raise failure(errno.ELOOP)
                trail = trail[: 1 if target.startswith("/") else None]
                steps += self.as_seen(target).rstrip("/").split("/")[::-1]
            elif steps:
                rest = "/".join(["", *reversed(steps)])
                return Place(path + rest, host and host + rest, 0, None, is_moved)
            else:
                return Place(path, host, mode, folder or "/", is_moved)
        path, host = trail[-1]
        return Place(path, host or "/", _mode(host), trail[-2:][0][1] or "/", is_moved)

    def is_writable(self, place: Place) -> bool:
        return any(is_within(place.path, each) for each in self._writable)

    def is_own(self, place: Place) -> bool:
        return place.host == self.mirror + place.path

    def has_changed(self, folder: Place) -> bool:
        return bool(self.changes.get(folder.path))

    def names_in(self, folder: Place) -> dict[str, str]:
        """With the host of each."""
        hosts: dict[str, str | None] = {name: f"{folder.host}/{name}" for name in os.listdir(folder.host)}
        changes = self.changes.get(folder.path, {})
        return {name: host for name, host in (hosts | changes).items() if host and (name not in changes or _mode(host))}

    def note(self, path: str, host: str | None) -> None:
        parent, _, name = path.rpartition("/")
        self.changes.setdefault(parent, {})[name] = host
        self._names.add(name)

    def mirrored(self, folder: str) -> str:
        os.makedirs(self.mirror + folder, exist_ok=True)
        return self.mirror + folder

    def for_creating(self, place: Place) -> str:
        """The host at which the kernel may make it. One that exists is left for the kernel to refuse."""
        if place.mode or self.is_writable(place):
            return _host_of(place)
        self._require_folder(place)
        self.mirrored(place.path.rpartition("/")[0])
        self.note(place.path, self.mirror + place.path)
        return self.mirror + place.path

    def for_changing(self, place: Place, keeps_contents: bool = True) -> str:
        """The host of a copy of the file, or of the file itself where that may change."""
        host = _host_of(place)
        if not place.mode or self.is_writable(place) or self.is_own(place):
            return host
        if not (stat.S_ISREG(place.mode) or stat.S_ISLNK(place.mode)):
            raise failure(errno.EISDIR if stat.S_ISDIR(place.mode) else errno.EACCES)
        self.mirrored(place.path.rpartition("/")[0])
        copy = self.mirror + place.path
        if keeps_contents or stat.S_ISLNK(place.mode):
            shutil.copy2(host, copy, follow_symlinks=False)
        else:
            os.close(os.open(copy, os.O_CREAT | os.O_WRONLY))
            shutil.copymode(host, copy)
        self.note(place.path, copy)
        return copy

    def brings_back(self, place: Place) -> bool:
        """A writable folder is only hidden when it is removed, as Landlock's rule would go with it."""
        if place.host is None and place.path in self._writable:
            self.note(place.path, place.path)
            return True
        return False

    def remove(self, place: Place, is_folder: bool) -> None:
        os.lstat(host := _host_of(place))
        if is_folder != stat.S_ISDIR(place.mode):
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.names_in(place):
            raise failure(errno.ENOTEMPTY)
        self._require_folder(place)
        if self._is_real(place) or self.is_own(place):
            (os.rmdir if is_folder else os.unlink)(host)
        elif is_folder:
            shutil.rmtree(self.mirror + place.path, ignore_errors=True)
        self._forget(place)

    def rename(self, source: Place, target: Place) -> None:
        os.lstat(_host_of(source))
        if source.path == target.path:
            return None
        if any(is_within(each, source.path) or each == target.path for each in self._writable):
            raise failure(errno.EBUSY)
        if is_within(target.path, source.path):
            raise failure(errno.EINVAL)
        self._require_folder(source)
        self._require_folder(target)
        is_folder, leaves = stat.S_ISDIR(source.mode), self.is_writable(target)
        if leaves and self.is_writable(source):
            return os.rename(_host_of(source), _host_of(target))
        if target.mode and (is_folder or stat.S_ISDIR(target.mode) or not leaves):
            self.remove(target, is_folder)
        host = self._detached(source, with_contents=leaves)
        if is_folder or leaves or is_within(host, self.mirror) or self.is_writable(source):
            host = shutil.move(host, self.for_creating(target._replace(mode=0)))
        if not leaves:
            self.note(target.path, host)
            for path in [each for each in self.changes if is_within(each, source.path)]:
                others = {name: at for name, at in self.changes[path].items() if at and not is_within(at, self.mirror)}
                self.changes[target.path + path[len(source.path) :]] = dict(others)
        return self._forget(source)

    def _detached(self, place: Place, with_contents: bool) -> str:
        """A host that can move. Real folders are rebuilt in the mirror, but real files are copied only if need be."""
        if self.is_writable(place) or not stat.S_ISDIR(place.mode):
            return self.for_changing(place) if with_contents else _host_of(place)
        for name, host in self.names_in(place).items():
            inner = Place(f"{place.path}/{name}", host, _mode(host), place.host, True)
            self.note(inner.path, self._detached(inner, with_contents))
        return self.mirrored(place.path)

    def _is_real(self, place: Place) -> bool:
        return self.is_writable(place) and place.path not in self._writable

    def _forget(self, place: Place) -> None:
        parent, _, name = place.path.rpartition("/")
        if stat.S_ISDIR(place.mode):
            self.changes = {path: names for path, names in self.changes.items() if not is_within(path, place.path)}
        if _mode(f"{place.folder}/{name}"):
            self.note(place.path, None)
        else:  # Programs make temporary files by the million.
            self.changes.get(parent, {}).pop(name, None)

    @staticmethod
    def _require_folder(place: Place) -> None:
        """The code may do no more than it could do unprotected."""
        if place.folder is None:
            os.lstat(_host_of(place))
            raise failure(errno.ENOENT)
        if not os.access(place.folder, os.W_OK):
            raise failure(errno.EACCES)


def _host_of(place: Place) -> str:
    if place.host is None:
        raise failure(errno.ENOENT)
    return place.host


def _is_stream(target: str, link_mode: int, parent: str) -> bool:
    """A pipe, a deleted file, or a file that is open for writing already, as a redirected output is."""
    is_written = parent.endswith("/fd") and bool(link_mode & stat.S_IWUSR)
    return is_written or not target.startswith("/") or target.endswith(" (deleted)")
