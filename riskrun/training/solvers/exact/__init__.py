"""Linear models solved to a proved accuracy."""
