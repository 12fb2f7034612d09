"""The Chebyshev series, which runs every polynomial filter."""
