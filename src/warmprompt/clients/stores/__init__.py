"""Where the state of wrapped conversations is kept."""
