"""setuptools' build backend, after unpacking TF-Agents into the package.

TF-Agents' last release pins libraries that have no wheel for this Python, so pip cannot install it
as a dependency. Its unmodified wheel, licence included, goes into `atari_dqn/_bundled` instead.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403  The hooks that need no change.

_REQUIREMENT = (
    "tf-agents==0.19.0 "
    "--hash=sha256:ff27f3020c486746faff2046abea1fbd8b16fb93984ff685d8ee34a17f9f84f8"
)
_BUNDLE_DIRECTORY = Path(__file__).parents[1] / "atari_dqn" / "_bundled"


def build_wheel(*args: Any, **kwargs: Any) -> str:
    _unpack_tf_agents()
    return build_meta.build_wheel(*args, **kwargs)


def build_editable(*args: Any, **kwargs: Any) -> str:
    _unpack_tf_agents()
    return build_meta.build_editable(*args, **kwargs)


def _unpack_tf_agents() -> None:
    with tempfile.TemporaryDirectory() as directory:
        (requirements := Path(directory, "requirements.txt")).write_text(_REQUIREMENT)
        options = ["--no-deps", "--only-binary=:all:", f"--dest={directory}", "-r", requirements]
        subprocess.run([sys.executable, "-m", "pip", "download", *map(str, options)], check=True)
        shutil.rmtree(_BUNDLE_DIRECTORY, ignore_errors=True)
        with zipfile.ZipFile(next(Path(directory).glob("*.whl"))) as wheel:
            wheel.extractall(_BUNDLE_DIRECTORY)
