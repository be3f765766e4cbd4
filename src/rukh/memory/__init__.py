"""Address spaces, and maps of ranges of addresses."""
