"""The ways to fit a model. Each is a :class:`riskrun.training.solver.Solver`."""
