"""Descriptions of prepared requests: layout, lint, costs and log records."""
