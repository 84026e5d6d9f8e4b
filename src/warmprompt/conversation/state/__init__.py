"""What a conversation remembers, and its stored form."""
