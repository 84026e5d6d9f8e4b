"""The steps from a request to the one that is sent. Only `pipeline` calls them."""
