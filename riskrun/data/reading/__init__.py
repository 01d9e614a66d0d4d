"""From a file's bytes, or rows in memory, to a table's cells."""
