"""The system calls that name a file, each led into the overlay."""

from __future__ import annotations

import errno
import itertools
import os
import re
import stat
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .overlay import Overlay, Place, failure
from .ptrace import SystemCall

Handler = Callable[[SystemCall, Overlay], None]

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x200, 0x400
_RENAME_NOREPLACE, _LSEEK = 1, 8
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_O_TMPFILE, _O_PATH = 0o20000000, 0o10000000
_PROCESS = re.compile(r"/proc/\d+/")
# A merged listing goes on from a position that no file system gives. This one is its end.
_LISTED = 1 << 30
_positions = itertools.count(_LISTED + 1)
_unlisted: dict[int, list[bytes]] = {}


def find(call: SystemCall, overlay: Overlay, name: str, folder: int = _AT_FDCWD, follow: bool = False) -> Place:
    """An empty name stands for the descriptor's own file."""
    if not name.startswith("/"):
        link = f"/proc/{call.thread}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}")
        name, follow = (f"{os.readlink(link).rstrip('/')}/{name}", follow) if name else (link, True)
    return overlay.find(name, follow or name.endswith("/"), call.thread)


def _named(call: SystemCall, overlay: Overlay, at: int, has_folder: bool, follow: bool = False) -> Place:
    """The calls whose names end in "at" have a folder's descriptor before each path."""
    if not (name := call.path_at(at)):
        raise failure(errno.ENOENT)
    return find(call, overlay, name, call.int_at(at - 1) if has_folder else _AT_FDCWD, follow)


def _follows(call: SystemCall, flags: int | None) -> bool:
    return flags is None or not call.args[flags] & _AT_SYMLINK_NOFOLLOW


def _lead(call: SystemCall, at: int, place: Place, host: str | None) -> None:
    if host is None:
        raise failure(errno.ENOENT)
    if place.is_moved or host != place.host:
        call.set_path(at, host)


def _look(call: SystemCall, overlay: Overlay, at: int, has_folder: bool, follow: bool, flags: int | None) -> None:
    if name := call.path_at(at):
        folder = call.int_at(at - 1) if has_folder else _AT_FDCWD
        place = find(call, overlay, name, folder, follow and _follows(call, flags))
        _lead(call, at, place, place.host)


def _open(call: SystemCall, overlay: Overlay, at: int, flags: int | None = None) -> None:
    flags = call.int_at(at + 1) if flags is None else flags
    is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    place = _named(call, overlay, at, at > 0, not (is_exclusive or flags & os.O_NOFOLLOW))
    is_no_file = place.is_stream or stat.S_ISCHR(place.mode) or _PROCESS.match(place.path)
    if is_no_file or flags & _O_PATH or overlay.is_writable(place):
        host = place.host
    elif flags & _O_TMPFILE and stat.S_ISDIR(place.mode):
        host = overlay.mirrored(place.path)
    elif flags & os.O_CREAT and (is_exclusive or not place.mode):
        host = overlay.for_creating(place)
    elif flags & _WRITING and place.host and place.mode and not stat.S_ISLNK(place.mode):
        if not os.access(place.host, os.W_OK):
            raise failure(errno.EACCES)
        host = overlay.for_changing(place, keeps_contents=not flags & os.O_TRUNC)
    else:
        host = place.host
    _lead(call, at, place, host)


def _create(call: SystemCall, overlay: Overlay, at: int, has_folder: bool) -> None:
    if overlay.brings_back(place := _named(call, overlay, at, has_folder)):
        return call.answer(0)
    return _lead(call, at, place, overlay.for_creating(place))


def _link(call: SystemCall, overlay: Overlay, has_folder: bool) -> None:
    """To a copy, or a write through the new name would reach the real file."""
    at, follow = int(has_folder), has_folder and bool(call.args[4] & _AT_SYMLINK_FOLLOW)
    source = find(call, overlay, call.path_at(at), call.int_at(0) if has_folder else _AT_FDCWD, follow)
    if not source.is_stream:
        _lead(call, at, source, overlay.for_changing(source))
    _create(call, overlay, 2 * at + 1, has_folder)


def _change(call: SystemCall, overlay: Overlay, at: int, follow: bool = True, flags: int | None = None) -> None:
    place = find(call, overlay, call.path_at(at), call.int_at(0) if at else _AT_FDCWD, follow and _follows(call, flags))
    _change_place(call, overlay, at, place)


def _change_open_file(call: SystemCall, overlay: Overlay, by_path: int) -> None:
    """A descriptor that is open for reading is enough to change a file's mode."""
    before = call.args[0]
    _change_place(call, overlay, 0, find(call, overlay, "", call.int_at(0)))
    call.number = call.number if call.args[0] == before else by_path


def _change_place(call: SystemCall, overlay: Overlay, at: int, place: Place) -> None:
    is_copied = stat.S_ISREG(place.mode) or stat.S_ISLNK(place.mode) or not place.mode
    if place.is_stream:
        return
    if is_copied or overlay.is_writable(place) or overlay.is_own(place):
        _lead(call, at, place, overlay.for_changing(place))
    else:  # The mode and times of a real folder or device stay.
        call.answer(0)


def _remove(call: SystemCall, overlay: Overlay, at: int, is_folder: bool = False) -> None:
    overlay.remove(_named(call, overlay, at, at > 0), is_folder or bool(at and call.args[2] & _AT_REMOVEDIR))
    call.answer(0)


def _rename(call: SystemCall, overlay: Overlay, has_folder: bool, has_flags: bool = False) -> None:
    source, target = (_named(call, overlay, at, has_folder) for at in ((1, 3) if has_folder else (0, 1)))
    if (flags := call.int_at(4) if has_flags else 0) and (flags != _RENAME_NOREPLACE or target.mode):
        raise failure(errno.EEXIST if flags == _RENAME_NOREPLACE else errno.EINVAL)
    overlay.rename(source, target)
    call.answer(0)


def _getcwd(call: SystemCall, overlay: Overlay) -> None:
    host = os.readlink(f"/proc/{call.thread}/cwd")
    if (path := overlay.as_seen(host)) != host and os.path.isdir(host):
        if len(text := os.fsencode(path) + b"\0") > call.args[1]:
            raise failure(errno.ERANGE)
        call.write(call.args[0], text)
        call.answer(len(text))


def _list(call: SystemCall, overlay: Overlay) -> None:
    """A folder with changes is listed by us, while the kernel only moves the descriptor's position."""
    descriptor = call.int_at(0)
    position = int(Path(f"/proc/{call.thread}/fdinfo/{descriptor}").read_text().split()[1])
    if position == _LISTED:
        return call.answer(0)
    if position == 0 and overlay.has_changed(folder := find(call, overlay, "", descriptor)):
        names = {".": folder.host or "/", "..": folder.folder or "/", **overlay.names_in(folder)}
        entries = [entry for name, host in names.items() if (entry := _entry(name, host))]
    elif not (entries := _unlisted.pop(position, [])):
        return None
    count = sum(end <= call.int_at(2) for end in itertools.accumulate(map(len, entries)))
    if not count:
        raise failure(errno.EINVAL)
    if (position := next(_positions) if entries[count:] else _LISTED) != _LISTED:
        _unlisted[position] = entries[count:]
    call.write(call.args[1], listed := b"".join(entries[:count]))
    call.number, call.args[1:3], call.result = _LSEEK, [position, os.SEEK_SET], len(listed)
    return None


def _entry(name: str, host: str) -> bytes | None:
    """As struct linux_dirent64."""
    try:
        status = os.lstat(host)
    except OSError:
        return None
    size = (19 + len(os.fsencode(name)) + 8) & ~7
    return struct.pack(f"QqHB{size - 19}s", status.st_ino, 0, size, status.st_mode >> 12, os.fsencode(name))


def _looking(at: int = 0, follow: bool = True, flags: int | None = None, has_folder: bool = True) -> Handler:
    return partial(_look, at=at, has_folder=has_folder and at > 0, follow=follow, flags=flags)


ACCESS = 21
# By their numbers on x86-64. `at` is the position of the path among the arguments, and `flags` that of AT_ flags.
HANDLERS: dict[int, Handler] = {
    # stat, access, execve, chdir, statfs, getxattr, listxattr; lstat, readlink, lgetxattr, llistxattr
    **dict.fromkeys((4, ACCESS, 59, 80, 137, 191, 194), _looking()),
    **dict.fromkeys((6, 89, 192, 195), _looking(follow=False)),
    254: _looking(1, has_folder=False),  # inotify_add_watch
    262: _looking(1, flags=3),  # newfstatat
    267: _looking(1, follow=False),  # readlinkat
    269: _looking(1),  # faccessat
    322: _looking(1, flags=4),  # execveat
    332: _looking(1, flags=2),  # statx
    439: _looking(1, flags=3),  # faccessat2
    79: _getcwd,
    217: _list,  # getdents64
    2: partial(_open, at=0),
    85: partial(_open, at=0, flags=os.O_CREAT | os.O_WRONLY | os.O_TRUNC),  # creat
    257: partial(_open, at=1),
    **dict.fromkeys((83, 133), partial(_create, at=0, has_folder=False)),  # mkdir, mknod
    **dict.fromkeys((258, 259), partial(_create, at=1, has_folder=True)),
    88: partial(_create, at=1, has_folder=False),  # symlink
    266: partial(_create, at=2, has_folder=True),
    86: partial(_link, has_folder=False),
    265: partial(_link, has_folder=True),
    # truncate, chmod, chown, utime, setxattr, removexattr, utimes; lchown, lsetxattr, lremovexattr
    **dict.fromkeys((76, 90, 92, 132, 188, 197, 235), partial(_change, at=0)),
    **dict.fromkeys((94, 189, 198), partial(_change, at=0, follow=False)),
    **dict.fromkeys((261, 268), partial(_change, at=1)),  # futimesat, fchmodat
    **dict.fromkeys((280, 452), partial(_change, at=1, flags=3)),  # utimensat, fchmodat2
    260: partial(_change, at=1, flags=4),  # fchownat
    # fchmod, fchown, fsetxattr, fremovexattr
    **{own: partial(_change_open_file, by_path=other) for own, other in ((91, 90), (93, 92), (190, 188), (199, 197))},
    87: partial(_remove, at=0),  # unlink
    84: partial(_remove, at=0, is_folder=True),  # rmdir
    263: partial(_remove, at=1),
    82: partial(_rename, has_folder=False),
    264: partial(_rename, has_folder=True),
    316: partial(_rename, has_folder=True, has_flags=True),
}
# Ways round the calls above, which programs do without on kernels that lack them: getdents, pivot_root, chroot, acct,
# mount, umount, swapon, open_by_handle_at, setns, io_uring_setup, the newer mount calls, and openat2.
ABSENT = frozenset({78, 155, 161, 163, 165, 166, 167, 304, 308, 425, *range(428, 434), 437, 442})
NEWEST_KNOWN = 462  # Any later one is absent too.
