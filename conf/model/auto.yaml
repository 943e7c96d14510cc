# The network that suits the data's form.
_target_: faircfl.Auto
