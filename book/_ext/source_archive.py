"""A Sphinx extension that puts the project's source on the site, for the footer to offer."""

import os
import zipfile
from pathlib import Path

ARCHIVE = "_static/kernlin-source.zip"
# Only what is named here is published, so a build product or a stray file is not.
TOP_FILES = ["*.md", "_*.yml", "requirements*.txt", "pyproject.toml", "Makefile"]
TOP_FILES += [".gitignore", ".python-version"]
FOLDERS = {
    ".ci": ["*"],
    ".github": ["*.yml"],
    "book": ["*.md", "*.py", "*.bib", "*.json", "*.csv", "*.css", "*.js", "*.svg", "*.html"],
    "kernlin": ["*.py", "py.typed"],
    "tests": ["*.py", "*.ipynb", "*.csv", "*.pickle"],
}


def source_files(root):
    """The paths of the project's files, relative to its root and in a fixed order."""
    found = [path for pattern in TOP_FILES for path in root.glob(pattern)]
    for folder, patterns in FOLDERS.items():
        for pattern in patterns:
            found += (root / folder).rglob(pattern)
    names = {path.relative_to(root) for path in found if path.is_file()}
    return sorted(name for name in names if not any(map(is_cache, name.parts[1:-1])))


def is_cache(folder):
    return folder.startswith(".") or folder in {"__pycache__", "_build"}


def write_archive(root, destination):
    """Write a zip file that depends on the files' contents alone, not their dates or owners."""
    with zipfile.ZipFile(destination, "w") as archive:
        for name in source_files(root):
            content = (root / name).read_bytes()
            entry = zipfile.ZipInfo(f"kernlin-source/{name.as_posix()}")
            mode = 0o100755 if content.startswith(b"#!") else 0o100644
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def name_sources(app, config):
    config.html_context["source_archive"] = ARCHIVE
    config.html_context["repository"] = os.environ.get("REPOSITORY_URL")


def add_archive(app, exception):
    if exception is None and app.builder.format == "html":
        write_archive(Path(app.srcdir), Path(app.outdir, ARCHIVE))


def setup(app):
    app.connect("config-inited", name_sources)
    app.connect("build-finished", add_archive)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
