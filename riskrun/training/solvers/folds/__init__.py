"""Members fitted in folds, and blended on their out-of-fold predictions."""
