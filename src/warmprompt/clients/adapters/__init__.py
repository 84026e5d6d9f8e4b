"""What the adapters share: ids, namespaces, and the way of one call out and back."""
