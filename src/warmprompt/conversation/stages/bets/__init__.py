"""For the marking stage: the places in a request where a marker could pay, each with its chance of being read."""
