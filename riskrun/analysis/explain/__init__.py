"""Where a model fails: slices that are searched on some rows and certified on others."""
