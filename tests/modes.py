"""Ways to read and to loosen the permissions of files."""

import stat


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_all(folder):
    """Give a folder and all in it the modes that the usual umask leaves."""
    for path in (folder, *folder.rglob("*")):
        is_program = path.stat().st_mode & stat.S_IXUSR
        path.chmod(0o755 if is_program else 0o644)


def open_paths(folder):
    """The paths in a folder, and the folder itself, to which other accounts have any right."""
    return [path for path in (folder, *folder.rglob("*")) if mode_of(path) & 0o077]
