"""The adapters for clients in this process: `wrap` and `instrument`."""
