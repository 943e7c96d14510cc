# Your own arrays. See docs/data.md.
_target_: continual.data.npz.Npz
