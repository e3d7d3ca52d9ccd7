"""The file of a saved policy: a ZIP archive of one JSON header and NumPy arrays, with no pickle."""

import io
import json
import zipfile
import zlib
from typing import Any, BinaryIO

import numpy as np

from sacb.errors import InputError
from sacb.files import StrPath

FORMAT = "sacb-policy"
VERSION = 3
_HEADER = "header.json"
_ARRAY = "$array"


def write(file: BinaryIO, snapshot: dict[str, Any]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise InputError(f"cannot save {value!r}: only arrays and JSON values are stored")
            member = f"{len(archive.filelist)}.npy"
            with archive.open(member, "w", force_zip64=True) as stream:
                np.save(stream, value, allow_pickle=False)
            return {_ARRAY: member}

        header = json.dumps({"format": FORMAT, "version": VERSION, **snapshot}, default=store)
        archive.writestr(zipfile.ZipInfo(_HEADER), header)


def read(path: StrPath | BinaryIO) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:

            def fetch(entry: dict[str, Any]) -> Any:
                # Reading a member to its end is what checks its CRC.
                return np.load(io.BytesIO(archive.read(entry[_ARRAY]))) if _ARRAY in entry else entry

            header = json.loads(archive.read(_HEADER), object_hook=fetch)
            version = header["version"] if header["format"] == FORMAT else None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ):
        version = None
    if not isinstance(version, int):
        raise InputError(f"{path} is damaged, or is not a saved policy")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}, from a newer sacb: upgrade to read it")
    return header
