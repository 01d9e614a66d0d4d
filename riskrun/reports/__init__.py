"""Results in; tables, pages and the paper's figures out."""
