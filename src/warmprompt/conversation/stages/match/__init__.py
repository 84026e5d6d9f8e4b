"""Stage 2: find the earlier requests that this one continues."""
