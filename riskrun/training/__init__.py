"""Per-example losses, running a model, what a solver is, and the trainer that records it."""
