"""Maps between two surfaces."""
