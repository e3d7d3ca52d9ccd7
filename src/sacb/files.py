"""Atomic writes, and digests of files."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sacb.errors import InputError

StrPath = str | os.PathLike[str]


def digest_of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block ends without an error."""
    target = Path(path).resolve()
    try:
        with temporary_beside(target) as temporary:
            with temporary.open("xb") as file:
                if target.is_file():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def temporary_beside(target: Path) -> Iterator[Path]:
    """An unused path in the target's folder. A file still there when the block ends is removed."""
    temporary = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        yield temporary
    finally:
        if temporary.exists():
            temporary.unlink()
