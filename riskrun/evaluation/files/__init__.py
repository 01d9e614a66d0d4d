"""Users' files of losses, scores and predictions: their layouts, and matching their rows."""
