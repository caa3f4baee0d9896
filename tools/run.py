"""Runs a module in this checkout's own environment, which it sets up the first time.

python tools/run.py atari_dqn.train --gin_file=quick
python tools/run.py pytest

Older Pythons must be able to run this file.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()


def create_environment(
    directory: Path, pip_arguments: list[str], depends_on: bytes = b"", version: str = VERSION
) -> Path:
    """Returns the Python of a virtual environment, after `pip install` with `pip_arguments`."""
    python = _get_python_path(directory)
    stamp = directory / "installed"
    expected = hashlib.sha256(repr(pip_arguments).encode() + depends_on).hexdigest()
    if not stamp.exists() or stamp.read_text() != expected:
        print(f"Installing into {directory}. This takes a few minutes, once.", file=sys.stderr)
        _create_venv(directory, version)
        _install_packages(python, *pip_arguments)
        stamp.write_text(expected)
    return python


def _create_venv(directory: Path, version: str) -> None:
    """If this Python is of another version, uv finds the right one, or downloads it."""
    if sys.version.startswith(f"{version}."):
        _run_command(sys.executable, "-m", "venv", directory)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        _run_command(sys.executable, "-m", "venv", temporary_directory)
        uv_python = _get_python_path(Path(temporary_directory))
        _install_packages(uv_python, "uv")
        uv = [uv_python, "-m", "uv", "run", "--no-project", "--python", version]
        _run_command(*uv, "python", "-m", "venv", directory)


def _get_python_path(directory: Path) -> Path:
    return directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _install_packages(python: Path, *arguments: str) -> None:
    _run_command(
        python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments
    )


def _run_command(*command: object) -> None:
    if subprocess.run(list(map(str, command)), stdout=sys.stderr).returncode:
        sys.exit("The installation failed. Run the same command to try again.")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    versions = ROOT / "tools" / "tested-versions.txt"
    python = create_environment(
        ROOT / ".venv",
        ["--constraint", str(versions), "--editable", f"{ROOT}[test]"],
        depends_on=(ROOT / "setup.cfg").read_bytes() + versions.read_bytes(),
    )
    command = [str(python), "-m", *sys.argv[1:]]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(python, command)  # Signals then reach the module itself.


if __name__ == "__main__":
    main()
