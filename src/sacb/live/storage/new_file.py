"""Creates a file whole or not at all, and never in place of another."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sacb.live.errors import UnusableStoreError


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A path beside the target, which becomes the target if the block ends without an error."""
    exists = UnusableStoreError(f"{target} exists already: open it, or choose another name")
    if target.exists():
        raise exists
    draft = target.with_name(f".sacb-{os.getpid()}-{secrets.token_hex(4)}.part")
    try:
        _remove_abandoned(target.parent)
        yield draft
        try:
            target.hardlink_to(draft)  # Unlike a rename, this fails if the target has appeared meanwhile.
        except FileExistsError:
            raise exists from None
        except OSError:  # Some mounts have no hard links.
            if target.exists():
                raise exists from None
            draft.rename(target)
        sync_folder(target.parent)
    except OSError as error:
        raise UnusableStoreError(f"cannot write {target}: {error.strerror}") from error
    finally:
        for part in target.parent.glob(f"{glob.escape(draft.name)}*"):
            part.unlink()


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove_abandoned(folder: Path) -> None:
    """Remove the drafts of processes that were killed."""
    for part in folder.glob(".sacb-*-*.part*"):
        if not is_running(int(part.name.split("-")[1])):
            part.unlink(missing_ok=True)


def is_running(process: int) -> bool:
    if os.name != "posix":  # There, signal 0 would end the process.
        return True
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
