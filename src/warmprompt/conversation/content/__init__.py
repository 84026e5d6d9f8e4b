"""What a request is made of: its head, history, tools, notes and thinking."""
