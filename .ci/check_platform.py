"""Stop unless requirements.txt can be installed for the Python that runs this.

The systems are those of the pinned wheels of torch and NumPy. Python is held back by ikpls, which
chemotools needs. Old versions of Python must be able to read this file, to get the message.
"""

import platform
import sys
from pathlib import Path

PYTHON = Path(__file__).resolve().parents[1].joinpath(".python-version").read_text().strip()
OLDEST_GLIBC = (2, 28)
OLDEST_MACOS = (14,)

SUPPORTED = """\
The book and its tests cannot be installed for {found}.
They need CPython {python}, on one of:
  Linux with glibc 2.28 or later, on x86_64 or aarch64 (on Windows, use WSL)
  macOS 14 or later, on Apple silicon, with an arm64 Python
To choose the interpreter, run for example: make book PYTHON=/path/to/python{python}
The package alone also runs on later Pythons and other systems: pip install ."""


def as_numbers(version):
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def python_is_supported():
    version = as_numbers(platform.python_version())[:2]
    is_cpython = platform.python_implementation() == "CPython"
    return is_cpython and version == as_numbers(PYTHON)


def system_is_supported():
    if platform.system() == "Linux" and platform.machine() in ("x86_64", "aarch64"):
        library, version = platform.libc_ver()
        return library == "glibc" and as_numbers(version) >= OLDEST_GLIBC
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return as_numbers(platform.mac_ver()[0]) >= OLDEST_MACOS
    return False


def main():
    if not (python_is_supported() and system_is_supported()):
        python = [platform.python_implementation(), platform.python_version()]
        found = " ".join(python + ["on", platform.platform()])
        sys.exit(SUPPORTED.format(found=found, python=PYTHON))


if __name__ == "__main__":
    main()
