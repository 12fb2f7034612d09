"""Products with a sparse matrix, which the families share."""
