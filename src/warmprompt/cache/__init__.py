"""The cache as a provider sees it: a flat list of blocks, with no provider's JSON."""
