"""Searching a server's files for the bytes of a site's updates."""

CHUNK = 24


def chunks_of(data):
    """Pieces of an array's bytes, each too varied to be met by chance."""
    pieces = [data[start : start + CHUNK] for start in range(256, len(data) - CHUNK, CHUNK)]
    varied = [piece for piece in pieces if len(set(piece)) > CHUNK * 2 // 3]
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
