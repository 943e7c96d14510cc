# @package data
# Small enough for a GAN to learn on a CPU in minutes.
size: 14
