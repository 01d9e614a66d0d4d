"""From predictions, models and runs to losses."""
