"""Sections that read the disk, the clock, git or the conversation's context."""
