"""Keeps a dry run from changing the user's files.

What Python code writes, renames or removes is done to a shadow in the run's own folder, and the
script then reads that. Anything else, such as a C library or a child process, is refused by the
kernel. The caches of downloads take new files, so that a model is fetched only once.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import errno
import functools
import io
import os
import shutil
import stat
import struct
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from .dry import tell

_MOST_LINKS = 40  # as in Linux
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGERS = "chmod", "chown", "utime", "truncate", "setxattr"
_READERS = "stat", "lstat", "access", "readlink", "chdir", "listxattr"

real = SimpleNamespace(**vars(os), io_open=io.open, rmtree=shutil.rmtree, copyfile=shutil.copyfile)


def _cache_home() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def _caches() -> list[str]:
    """Not all of HF_HOME or TORCH_HOME, which may well be the user's folder for everything."""

    def chosen(variable: str, *usual: str) -> str:
        return os.path.expanduser(os.environ.get(variable) or os.path.join(*usual))

    hugging_face = chosen("HF_HOME", _cache_home(), "huggingface")
    parts = "hub", "xet", "datasets", "modules"
    folders = [
        *(chosen(f"HF_{each.upper()}_CACHE", hugging_face, each) for each in parts),
        os.path.join(chosen("TORCH_HOME", _cache_home(), "torch"), "hub"),
        chosen("HEADRACE_CACHE_DIR", _cache_home(), "headrace"),
    ]
    return [os.path.realpath(each) for each in folders]


def _is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _exists(path: str) -> bool:
    return bool(real.access(path, os.F_OK, follow_symlinks=False))


def _is_folder(path: str) -> bool:
    return bool(real.access(path + "/.", os.F_OK))


def _error(number: int, path: object) -> OSError:
    return OSError(number, os.strerror(number), path)


def _predates(path: str, start: float) -> bool:
    """Whether it holds anything from before then, other than a lock or a part of a download."""
    try:
        status = real.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return any(_predates(f"{path}/{each}", start) for each in real.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return bool(status.st_mtime < start and status.st_size and not path.endswith(".incomplete"))


class _Save(io.FileIO):
    """A save that lacks its tensors. Only torch.load may read it, or it could be uploaded."""

    def _check(self) -> None:
        if not overlay().is_loading:
            raise PermissionError(errno.EACCES, "a dry run saves no tensors", self.name)

    def readinto(self, buffer: Any, /) -> Any:
        self._check()
        return super().readinto(buffer)

    def readall(self) -> bytes:
        self._check()
        return super().readall()

    def fileno(self) -> int:
        self._check()
        return super().fileno()


class _Entries:
    """Stands for the result of os.scandir."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class Overlay:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)
        self._root = os.path.join(self._folder, "shadow")
        # It has a link to each file that lacks its tensors, named for the inode.
        self._saves = os.path.join(self._folder, "saves")
        os.makedirs(self._saves, exist_ok=True)
        self._home, self._start = os.getcwd(), time.time()
        self.caches = _caches()
        self._loads = 0  # that are under way
        self._removed: set[str] = set()

    def _link_at(self, name: str) -> tuple[str | None, bool]:
        """Where it leads, if it is a link, and whether the script made it."""
        is_made = _exists(self._root + name)
        if not name.startswith(("/proc/", "/dev/")) and (is_made or not self._is_removed(name)):
            with contextlib.suppress(OSError):
                target = real.readlink(self._root + name if is_made else name)
                return target, is_made or _is_under(name, self._folder)
        return None, False

    def _resolve(self, path: Any, folder: int | None, follows: bool) -> tuple[str, Any]:
        """The file's one name, with no links in it; and the path, if Linux would also get there."""
        text, is_direct = os.fsdecode(path), True
        if not text.startswith("/") and folder is None:
            is_direct = not _is_under(current := os.getcwd(), self._root)
            text = f"{current.removeprefix(self._root)}/{text}"
        elif not text.startswith("/"):
            text = f"{real.readlink(f'/proc/self/fd/{folder}')}/{text}"
        name, rest, links = "", text.split("/")[::-1], 0
        while rest:
            if (part := rest.pop()) == "..":
                is_direct &= _exists(name or "/")
                name = name.rpartition("/")[0]
            elif part not in ("", "."):
                step = f"{name}/{part}"
                target, is_made = self._link_at(step) if follows or any(rest) else (None, False)
                if target is None:
                    name = step
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, path)
                is_direct &= not is_made
                name = "" if target.startswith("/") else name
                rest += target.removeprefix(self._root).split("/")[::-1]
        return name or "/", path if is_direct else name or "/"

    def _name_of(self, path: Any, folder: int | None = None, follows: bool = False) -> str:
        return self._resolve(path, folder, follows)[0]

    def _is_free(self, name: str) -> bool:
        """Whether it is really written. A cache may gain files, but keeps those that it had."""
        if _is_under(name, self._folder) or _is_under(name, "/proc"):
            return True
        if _is_under(name, "/dev"):
            return not _is_under(name, "/dev/shm")
        is_cached = any(_is_under(name, each) for each in self.caches)
        is_project = _is_under(name, self._home) and any(
            _is_under(self._home, each) for each in self.caches
        )
        if not is_cached or is_project or self._is_removed(name):
            return False
        return not _predates(name, self._start)

    def _is_removed(self, name: str) -> bool:
        while self._removed and name and name not in self._removed:
            name = name.rpartition("/")[0]
        return name in self._removed

    def shown(self, path: str) -> str:
        path = path.removeprefix(self._root)
        return os.path.relpath(path, self._home) if _is_under(path, self._home) else path

    def to_read(self, path: Any, folder: int | None = None, *, follows: bool = True) -> Any:
        if isinstance(path, int) or not path:
            return path
        name, path = self._resolve(path, folder, follows)
        shadow = self._root + name
        if self._is_removed(name):
            return shadow
        return shadow if _exists(shadow) and not (_is_folder(name) and _is_folder(shadow)) else path

    def to_write(
        self,
        path: Any,
        folder: int | None = None,
        *,
        follows: bool = True,
        keeps: bool = False,
        always: bool = False,
    ) -> Any:
        """With `keeps`, the shadow starts as a copy. With `always`, even a cache has one."""
        if isinstance(path, int) or not path:
            return path
        name, found = self._resolve(path, folder, follows)
        if _is_under(name, self._folder) or (self._is_free(name) and not always):
            return found
        parent = os.path.dirname(name)
        if not _is_folder(self.to_read(parent)):
            raise _error(errno.ENOENT, path)
        os.makedirs(self._root + parent, exist_ok=True)
        shadow = self._root + name
        if keeps and not _exists(shadow) and _exists(self.to_read(name)):
            real.mkdir(shadow) if _is_folder(name) else real.copyfile(name, shadow)
        return shadow

    def to_save(self, path: Any) -> Any:
        """An earlier save there is unlinked, since it may have been loaded, or copied by a link."""
        shadow = self.to_write(os.fspath(path), always=True)
        if self._is_save(shadow):
            real.unlink(shadow)
        return shadow

    def note_save(self, shadow: str) -> None:
        with contextlib.suppress(FileExistsError):
            real.link(shadow, f"{self._saves}/{real.stat(shadow).st_ino}")
        tell("save", self.shown(os.path.abspath(shadow)))

    @property
    def is_loading(self) -> bool:
        return self._loads > 0

    @contextlib.contextmanager
    def reading_saves(self) -> Iterator[None]:
        self._loads += 1
        try:
            yield
        finally:
            self._loads -= 1

    def _is_save(self, path: Any, folder: int | None = None) -> bool:
        try:
            status = real.stat(path, dir_fd=folder)
            return os.path.samestat(status, real.stat(f"{self._saves}/{status.st_ino}"))
        except (OSError, ValueError):
            return False

    def to_open(self, path: Any, flags: int, folder: int | None = None) -> Any:
        if isinstance(path, int):
            return path
        if flags & _WRITING and flags & os.O_TMPFILE != os.O_TMPFILE:
            found = self.to_write(path, folder, keeps=not flags & os.O_TRUNC)
            if flags & os.O_TRUNC and self._is_save(found, folder):
                real.unlink(found, dir_fd=folder)
            if found is not path and _is_under(found, self._root):
                tell("file", self.shown(found))
            return found
        found = self.to_read(path, folder)
        if self._is_save(found, folder) and not self.is_loading:
            raise PermissionError(errno.EACCES, "a dry run saves no tensors", path)
        return found

    # ---- In place of Python's functions ----

    def io_open(self, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        flags = os.O_TRUNC if "w" in mode else os.O_RDWR if set(mode) & set("ax+") else 0
        if options.get("opener"):  # which calls os.open
            return real.io_open(file, mode, *args, **options)
        if (
            mode == "rb"
            and not isinstance(file, int)
            and self._is_save(found := self.to_read(file))
        ):
            return io.BufferedReader(_Save(found))
        return real.io_open(self.to_open(file, flags), mode, *args, **options)

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        return real.open(self.to_open(path, flags, dir_fd), flags, mode, dir_fd=dir_fd)

    def mkdir(self, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        if _exists(self.to_read(self._name_of(path, dir_fd), follows=False)):
            raise _error(errno.EEXIST, path)
        real.mkdir(self.to_write(path, dir_fd, follows=False), mode, dir_fd=dir_fd)

    def _remove(self, remove: Callable[..., None], path: Any, folder: int | None) -> None:
        name, found = self._resolve(path, folder, follows=False)
        if self._is_free(name) and not _exists(self._root + name):
            return remove(found, dir_fd=folder)
        if not _exists(self.to_read(name, follows=False)):
            raise _error(errno.ENOENT, path)
        if _exists(self._root + name):
            remove(self._root + name)
        if _exists(name):
            self._removed.add(name)
            tell("file", self.shown(name))
        return None

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._remove(real.unlink, path, dir_fd)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        if self.listdir(self._name_of(path, dir_fd)):
            raise _error(errno.ENOTEMPTY, path)
        self._remove(real.rmdir, path, dir_fd)

    def rmtree(self, path: Any, ignore_errors: bool = False, *args: Any, **options: Any) -> None:
        folder = options.pop("dir_fd", None)
        with contextlib.suppress(*[OSError] * ignore_errors):
            self._remove(
                lambda found, **named: real.rmtree(found, ignore_errors, *args, **options, **named),
                path,
                folder,
            )

    def rename(
        self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        source, target = self._name_of(src, src_dir_fd), self._name_of(dst, dst_dir_fd)
        found = self.to_read(source, follows=False)
        if not _exists(found):
            raise _error(errno.ENOENT, src)
        is_save = self._is_save(found)
        shadow = self.to_write(target, follows=False, always=is_save or not self._is_free(found))
        if self._is_free(found):
            real.replace(found, shadow)
        else:
            shutil.copytree(source, shadow) if _is_folder(found) else self.copyfile(found, shadow)
        if _exists(self.to_read(source, follows=False)) and source != target:
            self._removed.add(source)
            tell("file", self.shown(source))
        if shadow != target:
            tell("save" if is_save else "file", self.shown(target))

    def copyfile(self, src: Any, dst: Any, **options: Any) -> Any:
        if not self._is_save(found := self.to_read(src)):
            return real.copyfile(src, dst, **options)
        shadow = self.to_write(dst, always=True)
        if shadow == found:
            raise shutil.SameFileError(f"{src!r} and {dst!r} are the same file")
        with contextlib.suppress(FileNotFoundError):
            real.unlink(shadow)
        real.link(found, shadow)
        self.note_save(shadow)
        return dst

    def symlink(
        self, src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **more: Any
    ) -> None:
        if _exists(self.to_read(self._name_of(dst, dir_fd), follows=False)):
            raise _error(errno.EEXIST, dst)
        if (shadow := self.to_write(dst, dir_fd, follows=False)) is not dst:
            src = self.to_read(os.path.join(os.path.dirname(self._name_of(dst, dir_fd)), src))
        real.symlink(src, shadow, *args, dir_fd=dir_fd, **more)

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        """A link to a real file would be a way to write it."""
        if self._is_free(self._name_of(src, follows=True)) and self._is_free(self._name_of(dst)):
            real.link(src, dst, **options)
        else:
            self.copyfile(src, dst)

    def scandir(self, path: Any = ".") -> Any:
        if path is None or isinstance(path, int):
            return real.scandir(path)
        name, found = self._name_of(path, follows=True), self.to_read(path)
        is_shadow = found is not path and found != name
        if is_shadow or not (self._removed or _is_folder(self._root + name)):
            return real.scandir(found)
        entries = {
            each.name: each
            for each in real.scandir(found)
            if not self._is_removed(os.path.join(name, os.fsdecode(each.name)))
        }
        if _is_folder(self._root + name):
            for each in real.scandir(self._root + name):
                entries.setdefault(each.name, each)
        return _Entries(list(entries.values()))

    def listdir(self, path: Any = ".") -> list[Any]:
        with self.scandir(path) as entries:
            return [each.name for each in entries]


def _redirected(function: Any, redirect: Callable[..., Any]) -> Callable[..., Any]:
    def call(path: Any, *args: Any, **options: Any) -> Any:
        follows = options.get("follow_symlinks", function not in (real.lstat, real.readlink))
        return function(redirect(path, options.get("dir_fd"), follows=follows), *args, **options)

    return call


def _replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    original = getattr(module, name)
    wrapper = functools.update_wrapper(functools.partial(function), original)  # never binds
    for abilities in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
        if original in abilities:
            abilities.add(wrapper)
    setattr(module, name, wrapper)


def _confine(writable: list[str]) -> bool:
    """Has Landlock refuse changes elsewhere, by this process and its children."""
    create_ruleset, add_rule, restrict_self, set_no_new_privs = 444, 445, 446, 38
    libc = ctypes.CDLL(None)

    def call(function: Any, *arguments: int | bytes) -> int:
        return int(function(*(ctypes.c_long(x) if isinstance(x, int) else x for x in arguments)))

    version = call(libc.syscall, create_ruleset, 0, 0, 1)
    if version < 2:  # the first forbids all renaming between folders
        return False
    # Writing, removing, making each kind of file, renaming and, from version 3, truncating.
    changes = 0b11_1111_1111_0010 | (version >= 3) << 14
    rules = call(libc.syscall, create_ruleset, struct.pack("Q", changes), 8, 0)
    if rules < 0:
        return False
    for folder in writable:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            opened = os.open(folder, os.O_PATH)
            call(libc.syscall, add_rule, rules, 1, struct.pack("=Qi", changes, opened), 0)
            os.close(opened)
    call(libc.prctl, set_no_new_privs, 1, 0, 0, 0)
    is_confined = call(libc.syscall, restrict_self, rules, 0) == 0
    os.close(rules)
    return is_confined


@functools.cache
def overlay() -> Overlay:
    """The first call puts it in place, and must come before there are other threads."""
    folder = os.environ["_HEADRACE_RUN_FOLDER"]
    made = Overlay(folder)
    if not _confine([folder, "/dev", "/proc", _cache_home(), *made.caches]):
        tell(
            "remark", "Only Python was kept from changing files, since Linux has no Landlock here."
        )
    for name in _READERS:
        _replace(os, name, _redirected(getattr(os, name), made.to_read))
    for name in _CHANGERS:
        changed = functools.partial(made.to_write, keeps=True)
        _replace(os, name, _redirected(getattr(os, name), changed))
    for name in (
        "open",
        "mkdir",
        "unlink",
        "rmdir",
        "rename",
        "symlink",
        "link",
        "scandir",
        "listdir",
    ):
        _replace(os, name, getattr(made, name))
    _replace(os, "remove", made.unlink)
    _replace(os, "replace", made.rename)
    _replace(io, "open", made.io_open)
    _replace(builtins, "open", made.io_open)
    _replace(shutil, "rmtree", made.rmtree)
    _replace(shutil, "copyfile", made.copyfile)
    return made


def redirect_library(module: Any) -> None:
    """Covers the parts of Hugging Face's libraries that are not Python."""
    files = overlay()
    if module.__name__ == "safetensors":
        opened = _redirected(module.safe_open, files.to_read)

        class safe_open:  # annotations need it to be a class
            def __new__(cls, filename: Any, *args: Any, **options: Any) -> Any:
                return opened(filename, *args, **options)

        module.safe_open = safe_open
    elif module.__name__ == "datasets" and hasattr(module, "disable_caching"):
        module.disable_caching()  # or a real run would reuse what `map` made of made-up values
    elif module.__name__ == "tokenizers":
        kind = module.Tokenizer
        save = kind.save
        kind.save = lambda self, path, *args, **more: save(
            self, files.to_write(path), *args, **more
        )
        kind.from_file = staticmethod(_redirected(kind.from_file, files.to_read))
