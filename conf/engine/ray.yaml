name: ray
nodes: null  # Flower nodes that share the clients; null is one for each client, up to the cores
