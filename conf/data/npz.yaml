# Your own arrays. See docs/data.md.
_target_: faircfl.Npz
