"""Gzip and zip files, and the limits on what a file may hold or unpack to."""

import gzip
import io
import re
import zipfile

from ..errors import DataError

LIMITS = {"bytes": 10**9, "cells": 10**8}
GZIP, ZIP = b"\x1f\x8b", (b"PK\3\4", b"PK\5\6")


def require_size(source: str, count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise DataError(
            f"{source} holds more than the limit of {LIMITS[what]:,} {what}. Export a part of it."
        )


def unpack(source: str, content: bytes) -> tuple[str, bytes]:
    """The file that is packed inside, if any. A workbook or NumPy's archive stays whole, and its kind is named."""
    if content.startswith(GZIP):
        with gzip.open(io.BytesIO(content)) as packed:  # seeking keeps nothing in memory
            require_size(source, packed.seek(LIMITS["bytes"] + 1), "bytes")
        content = gzip.decompress(content)
    if not content.startswith(ZIP):
        return "", content
    archive = zipfile.ZipFile(io.BytesIO(content))
    require_size(source, sum(member.file_size for member in archive.infolist()), "bytes")
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if other := _other_document(archive, names):
        raise DataError(
            f"{source} is {other}, which is not read. Save it as an Excel Workbook (.xlsx) or as CSV."
        )
    if "[Content_Types].xml" in names:
        return "Excel", content
    if any(name.endswith(".npy") for name in names):
        return "NumPy", content
    if len(names) != 1 or (inner := archive.read(names[0])).startswith((GZIP, *ZIP)):
        raise DataError(f"{source} is an archive of the files {names[:10]}. Unpack the one to read.")
    return "", inner


def _other_document(archive: zipfile.ZipFile, names: list[str]) -> str | None:
    """What kind of spreadsheet this is, if it is not the usual .xlsx."""
    if "xl/workbook.bin" in names:
        return "a binary Excel workbook (.xlsb)"
    if "xl/workbook.xml" in names and b"purl.oclc.org/ooxml/spreadsheetml" in archive.read("xl/workbook.xml"):
        return "a Strict Open XML spreadsheet"
    if "mimetype" in names and "content.xml" in names:
        return "an OpenDocument file (.ods)"
    return None
