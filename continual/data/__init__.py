"""This package reads data sets, and cuts them into a stream of tasks for each client.

Start with `types`. A reader in `public` or `readers` returns a `Dataset`, which `scenario` deals
out as `Streams`. `sites` gives streams straight from the sites' folders.
"""
