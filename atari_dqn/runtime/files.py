"""Atomic writes: a crash or a power loss leaves the old version or the new one, complete."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
_REPLACED_SUFFIX = ".replaced"


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file that replaces `path` once it is written."""
    partial = _get_sibling_path(path, PARTIAL_SUFFIX)
    partial.unlink(missing_ok=True)  # Opening it would follow a symlink.
    try:
        with partial.open("xb") as file:
            yield file
        fsync_path(partial)
        partial.replace(path)
        fsync_path(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


@contextlib.contextmanager
def replace_directory(path: Path) -> Iterator[Path]:
    """Yields an empty directory that replaces `path` once it is filled."""
    partial = _get_sibling_path(path, PARTIAL_SUFFIX)
    recover_directory(path)
    try:
        partial.mkdir()
        yield partial
        for entry in (*partial.rglob("*"), partial):
            fsync_path(entry)
        if path.exists():
            path.rename(_get_sibling_path(path, _REPLACED_SUFFIX))
        partial.rename(path)
        fsync_path(path.parent)
    finally:
        recover_directory(path)


def recover_directory(path: Path) -> None:
    """Completes or undoes an interrupted `replace_directory(path)`."""
    if (complete := find_complete_directory(path)) != path:
        complete.rename(path)
    for suffix in (PARTIAL_SUFFIX, _REPLACED_SUFFIX):
        if (sibling := _get_sibling_path(path, suffix)).is_symlink():
            sibling.unlink()
        shutil.rmtree(sibling, ignore_errors=True)


def find_complete_directory(path: Path) -> Path:
    """Returns `path`, or its old version between the two renames of `replace_directory`."""
    if path.exists():
        return path
    replaced = _get_sibling_path(path, _REPLACED_SUFFIX)
    return replaced if replaced.exists() else path


def is_inside(path: Path, directory: Path) -> bool:
    """Whether `path` is `directory` or below it, once symlinks are resolved."""
    return path.resolve().is_relative_to(directory.resolve())


def fsync_path(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a directory.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _get_sibling_path(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}{suffix}")
