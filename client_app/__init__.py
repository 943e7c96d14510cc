"""This package is the Flower ClientApp, which runs on every node.

A request is a type in `protocol`. A `node.Node` handles it and returns a value, and
`outbox.release` is the one way in which that value, or an error, leaves the node. At a real site,
`site_handler` first holds the request to the site's own policy, which `site` reads.
"""
