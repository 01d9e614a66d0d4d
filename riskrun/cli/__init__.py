"""The ``riskrun`` command: a file per subcommand, each with a ``run(arguments)``."""
