"""Read request logs and explain their cache misses."""
