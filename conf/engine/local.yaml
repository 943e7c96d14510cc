# All clients run in this process.
name: local
