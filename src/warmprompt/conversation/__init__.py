"""A conversation: the values of its sections, the journal of what the model was told, and each request."""
