"""Built-in choices that give way to a file of the same name in the user's ``--config-dir``."""
