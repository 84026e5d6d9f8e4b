"""A changing system prompt that keeps its prompt cache."""
