"""A folder for the path of a checked program's own Python."""
