"""This package defines every request that the server sends, and every reply that a node gives.

A node hosts one client at a real site, and many in a simulation. It gets one request for all of
its clients, and sends one reply. `wire` puts these types into Flower's messages.

A new field of a reply needs a rule in `outbox.RULES`, or the reply cannot be sent.
"""
