"""Where the book can be installed, and what make does where it cannot."""

import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECK = runpy.run_path(ROOT / ".ci" / "check_platform.py")

LINUX = {
    "python_implementation": "CPython",
    "python_version": "3.14.0",
    "system": "Linux",
    "machine": "x86_64",
    "libc_ver": ("glibc", "2.28"),
    "platform": "this system",
}
MAC = LINUX | {"system": "Darwin", "machine": "arm64", "mac_ver": ("14.0", (), "arm64")}


def check_on(machine, monkeypatch):
    with monkeypatch.context() as patch:
        for name, answer in machine.items():
            patch.setattr(platform, name, lambda answer=answer: answer)
        try:
            CHECK["main"]()
        except SystemExit as stop:
            return stop.code
    return None


@pytest.mark.parametrize(
    "machine", [LINUX, LINUX | {"python_version": "3.14.8", "machine": "aarch64"}, MAC]
)
def test_a_supported_machine_passes(machine, monkeypatch):
    assert check_on(machine, monkeypatch) is None


@pytest.mark.parametrize(
    "machine",
    [
        LINUX | {"python_version": "3.13.5"},
        LINUX | {"python_version": "3.15.0"},
        LINUX | {"python_implementation": "PyPy"},
        LINUX | {"libc_ver": ("glibc", "2.17")},
        LINUX | {"libc_ver": ("", "")},
        LINUX | {"system": "Windows", "machine": "AMD64"},
        MAC | {"machine": "x86_64"},
        MAC | {"mac_ver": ("13.6.1", (), "arm64")},
    ],
)
def test_any_other_is_told_what_is_supported(machine, monkeypatch):
    assert "They need CPython" in check_on(machine, monkeypatch)


@pytest.mark.parametrize("page", ["book/index.md", "book/_templates/take-home.html"])
def test_readers_are_told_to_use_the_books_python(page):
    assert f"python{CHECK['PYTHON']} -m venv" in (ROOT / page).read_text()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("target", ["book", "test"])
def test_make_stops_before_it_creates_anything(target, tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / ".ci", checkout / ".ci")
    for name in ["Makefile", "requirements.txt", "pyproject.toml", ".python-version"]:
        shutil.copy(ROOT / name, checkout)
    before = sorted(checkout.rglob("*"))
    too_new = tmp_path / "too_new.py"
    too_new.write_text(
        "import platform, runpy, sys\n"
        "platform.python_version = lambda: '3.99.0'\n"
        "runpy.run_path(sys.argv[1], run_name='__main__')\n"
    )
    command = ["make", target, f'PYTHON="{sys.executable}" "{too_new}"']
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    assert result.returncode != 0
    assert "cannot be installed for CPython 3.99.0" in result.stderr
    assert sorted(checkout.rglob("*")) == before


@pytest.mark.skipif(platform.system() != "Linux", reason="a Mac's own Chrome would be found")
@pytest.mark.parametrize(("user", "installs"), [(0, True), (1000, False)])
def test_a_missing_browser_is_installed_for_root_and_reported_to_others(user, installs, tmp_path):
    ln, bash = shutil.which("ln"), shutil.which("bash")
    fakes = {"id": f"echo {user}", "apt-get": f"{ln} -sf {bash} {tmp_path}/chromium"}
    for name, script in fakes.items():
        (tmp_path / name).write_text(f"#!{bash}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [bash, ROOT / ".ci" / "chromium", "--install"]
    result = subprocess.run(command, env={"PATH": tmp_path}, capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stdout.strip() == (str(tmp_path / "chromium") if installs else "")
    assert ("There is no Chromium" in result.stderr) != installs
