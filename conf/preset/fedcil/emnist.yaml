local_steps: 50
server_steps: 100
replay_reuse: 4
matching: 60.0
# Small enough for a GAN to learn on a CPU in minutes, unless the user has chosen the inputs.
image_size: ${faircfl.unless:${oc.select:data.size,null},${oc.select:data.encoder,null},14}
