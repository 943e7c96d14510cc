"""Searching a server's files for the bytes of a site's updates."""

CHUNK = 16
NPY_HEADER = 128  # bytes, which are alike in every site's arrays


def chunks_of(data):
    """Pieces of an array's bytes, each too varied to be met by chance."""
    first = NPY_HEADER if data.startswith(b"\x93NUMPY") else 0
    pieces = [data[start : start + CHUNK] for start in range(first, len(data), CHUNK)]
    varied = [piece for piece in pieces if len(set(piece)) > CHUNK * 3 // 4]
    return varied[:: max(len(varied) // 20, 1)]


def holders(folder, chunks):
    """The files under a folder that hold any of these pieces."""
    assert chunks
    found = []
    for path in sorted(folder.rglob("*")):
        try:
            data = path.read_bytes() if path.is_file() else b""
        except FileNotFoundError:  # a running server's draft
            continue
        if any(chunk in data for chunk in chunks):
            found.append(path.relative_to(folder).as_posix())
    return found
