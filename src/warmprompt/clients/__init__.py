"""The edge of the library: wrapped SDK clients, stores for their state, and the request log."""
