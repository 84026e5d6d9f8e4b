"""What is learned about a prompt's traffic, across its conversations: digests, positions and counts, never text."""
