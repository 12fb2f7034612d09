"""Products with a block-sparse matrix, which run the box layers."""
