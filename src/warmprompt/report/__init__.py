"""Views for people: the terminal and HTML."""
