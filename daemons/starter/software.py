"""Telling the folders that hold software or a tool's own data from those that may hold results."""

from .listing import Entry

_ENVIRONMENT, _CACHE = "a software environment", "a tool's cache or settings"

_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules"})
_TOOLS_FOLDERS = frozenset(
    {
        *(".cache", ".config", ".local", ".git", ".hg", ".svn"),
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipython", ".matplotlib", ".keras"),
        *(".conda", ".mamba", ".npm", ".cargo", ".rustup", ".julia", ".m2", ".gradle", ".java", ".ccache"),
        *(".nv", ".triton", ".cupy", ".matlab", ".MathWorks", ".apptainer", ".singularity"),
    }
)
_ARCHIVE_ENDINGS = (".tar", ".tgz", ".tbz2", ".txz", ".zip", ".7z", ".whl", ".conda", ".deb", ".rpm")


def kind_of_software(folder: Entry) -> str:
    """What a folder is, in words for the user; empty if it may hold results."""
    inside = folder.children
    if folder.name in _TOOLS_FOLDERS or folder.name.startswith(".mcrCache") or "CACHEDIR.TAG" in inside:
        return _CACHE
    if folder.name in _PACKAGE_FOLDERS or "pyvenv.cfg" in inside or "conda-meta" in inside:
        return _ENVIRONMENT
    if any(name.endswith(".dist-info") for name in inside):  # From `pip install --target`.
        return _ENVIRONMENT
    if folder.find("Meta/package.rds"):  # An installed R package.
        return _ENVIRONMENT
    return ""


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_ENDINGS) or ".tar." in name.lower()
