# FedCIL: clients train an AC-GAN with replay, and the server consolidates on generated samples.
_target_: faircfl.FedCIL
