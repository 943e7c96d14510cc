"""The Flower ClientApp: its messages, its task clock and its durable state."""
