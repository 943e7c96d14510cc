# The clients run on Ray, through Flower's Simulation Runtime.
name: ray
address: null
