"""What the prompt says now. Nothing here knows a request."""
