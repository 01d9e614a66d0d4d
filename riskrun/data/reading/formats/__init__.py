"""The file formats other than delimited text, and the ways in which files are packed."""
