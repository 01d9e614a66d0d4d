"""The command line: words in, exit code out. The commands themselves are in ``commands/``."""
