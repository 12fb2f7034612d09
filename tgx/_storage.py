"""Files that are written whole or not at all, by one process at a time, and no less private than before.

Tensors are kept as safetensors with a checksum. torch is loaded only to read or write them.
"""

import json
import os
import stat
import sys
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from uuid import uuid4

from safetensors import SafetensorError, safe_open

if TYPE_CHECKING:
    from torch import Tensor

Tensors = dict[str, "Tensor"]
StrPath = str | os.PathLike[str]

POLL_SECONDS = 0.1
NAMES_PER_WRITE = 200  # that are searched for drafts, on average

_writes_until_search: dict[Path, int] = {}


def check_writable(path: StrPath) -> None:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise PermissionError(f"cannot write {path}: permission denied")


@contextmanager
def drafted(path: StrPath, *, private: bool = False) -> Iterator[Path]:
    """A new, empty file. Once the block ends well, it replaces ``path`` and takes over its permissions.

    A ``private`` file, such as a cache, starts out readable by its owner alone.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tgx-{uuid4().hex}.tmp")
    _clear_abandoned_drafts(target.parent)
    try:
        with _holding(draft.with_suffix(".lock"), wait=True):
            try:
                draft.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
                yield draft
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
                _copy_permissions(target, draft)
                draft.replace(target)
            finally:
                with suppress(OSError):  # it must not hide the block's own error
                    draft.unlink()
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # a full disk names no file


def write_atomically(path: StrPath, content: bytes, *, private: bool = False) -> None:
    with drafted(path, private=private) as draft:
        draft.write_bytes(content)


@contextmanager
def locked(path: StrPath, *, wait: bool) -> Iterator[None]:
    """Keep other jobs from ``path``, which need not exist yet. The lock ends with the process.

    Raises:
        BlockingIOError: Another job has it, and ``wait`` is false.
    """
    target = Path(os.path.realpath(path))
    with _holding(target.with_name(f".{target.name}.lock"), wait) as is_held:
        if not is_held:
            raise BlockingIOError(f"another job is using {path}: wait for it to end, or name another file")
        yield


def unused_name(path: StrPath) -> Path:
    """``path``, or if that is taken NAME-2.SUFFIX, NAME-3.SUFFIX and so on."""
    first = candidate = Path(path)
    number = 1
    while os.path.lexists(candidate):
        candidate = first.with_stem(f"{first.stem}-{(number := number + 1)}")
    return candidate


class TensorFormat(NamedTuple):
    """A kind of safetensors file. Its checksum covers the tensors, and the metadata's ``text_key``."""

    name: str
    version: int
    title: str
    text_key: str = "contents"
    private: bool = True
    if_foreign: str = ""  # advice that ends an error
    if_damaged: str = ""

    def write(self, path: StrPath, text: str, tensors: Tensors, **notes: str) -> None:
        from safetensors.torch import save

        metadata = {"format": self.name, "format_version": str(self.version), self.text_key: text, **notes}
        content = save(tensors, metadata | {"crc32": checksum(text, tensors)})
        write_atomically(path, content, private=self.private)

    def read(self, path: StrPath) -> tuple[dict[str, str], Tensors]:
        """The metadata and the tensors of a whole file, of this version or an earlier one."""
        open(path, "rb").close()  # safetensors' own errors leave out the path, and call a folder a device
        try:
            with safe_open(path, framework="pt") as file:
                self._check(path, metadata := file.metadata() or {})
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(
                f"{path} is damaged or is not a {self.title} ({error}){self.if_foreign}"
            ) from None
        if self.text_key not in metadata or checksum(metadata[self.text_key], tensors) != metadata.get(
            "crc32"
        ):
            raise ValueError(f"{path} is damaged, as its checksum does not match{self.if_damaged}")
        return metadata, tensors

    def _check(self, path: StrPath, metadata: dict[str, str]) -> None:
        found, version = metadata.get("format"), metadata.get("format_version", "")[:20]
        if found == "tgx-checkpoint" != self.name:
            raise ValueError(f"{path} is a checkpoint, not a {self.title}: run its job again to finish it")
        if found != self.name:
            raise ValueError(f"{path} is a safetensors file, but not a {self.title}{self.if_foreign}")
        if not version.isdecimal() or int(version) < 1:
            raise ValueError(f"{path} is damaged, as its format version is {version!r}{self.if_damaged}")
        if int(version) > self.version:
            raise ValueError(f"{path} has format version {version}, newer than {self.version}: upgrade tgx")


CACHE = TensorFormat("tgx-cache", 1, "tgx cache")


def checksum(text: str, tensors: Tensors) -> str:
    import torch

    crc = zlib.crc32(text.encode())
    for key in sorted(tensors):
        crc = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def read_cache(path: Path, *, quiet: bool = False) -> Tensors | None:
    """None if the file is missing, and with a warning if it is damaged."""
    if not os.path.isfile(path):  # which, unlike Path, takes a closed folder for an answer
        return None
    with suppress(ValueError, OSError):
        metadata, tensors = CACHE.read(path)
        if metadata["contents"] == _describe(path, tensors):
            return tensors
    if not quiet:
        warnings.warn(f"the cache file {path} is damaged; making it again", stacklevel=4)
    return None


def write_cache(path: Path, tensors: Tensors) -> bool:
    """Whether it was written. A failure only warns, since the job has the tensors."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        CACHE.write(path, _describe(path, tensors), tensors)
    except OSError as error:
        warnings.warn(f"going on without the cache {path}: {error.strerror or error}", stacklevel=4)
        return False
    return True


def _describe(path: Path, tensors: Tensors) -> str:
    """What the tensors' bytes leave open. A cache's name is its key, so a renamed file fails too."""
    return json.dumps(
        [path.name, *([key, tensors[key].shape, str(tensors[key].dtype)] for key in sorted(tensors))]
    )


@contextmanager
def _holding(lock: Path, wait: bool) -> Iterator[bool]:
    """Lock libraries leave their files behind, which would litter every folder that tgx writes to."""
    while (descriptor := _acquire(lock)) is None and wait:
        time.sleep(POLL_SECONDS)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            # POSIX must unlink while it holds the lock. Windows cannot, and then fails if another has it.
            steps = [lock.unlink, lambda: os.close(descriptor)]
            for step in reversed(steps) if sys.platform == "win32" else steps:
                with suppress(OSError):
                    step()


def _acquire(lock: Path) -> int | None:
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
        if not _try_lock(descriptor):
            os.close(descriptor)
            return None
        with suppress(FileNotFoundError):  # its last holder removed the file in the meantime
            if os.path.samestat(os.fstat(descriptor), os.stat(lock)):
                return descriptor
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError | PermissionError)  # some file systems have no locks
    return True


def _clear_abandoned_drafts(folder: Path) -> None:
    """A killed writer leaves its draft, but not its hold on the draft's lock.

    A crowded folder is searched less often, or filling it would take quadratic time.
    """
    if skipped := _writes_until_search.pop(folder, 0):
        _writes_until_search[folder] = skipped - 1
        return
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    _writes_until_search[folder] = len(names) // NAMES_PER_WRITE
    for left in (folder / name for name in names if name.startswith(".tgx-")):
        if left.suffix not in (".tmp", ".lock"):
            continue
        with suppress(OSError), _holding(left.with_suffix(".lock"), wait=False) as is_abandoned:
            if is_abandoned:
                left.with_suffix(".tmp").unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform != "win32" and status.st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # those rights were another group's
    with suppress(PermissionError):  # as on FAT, which has no modes
        new.chmod(mode)
