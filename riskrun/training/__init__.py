"""Per-example losses, gradient estimators, the noisy update of Eq. (7), and the loop."""
