"""The proxy: the adapter for programs in any language."""
