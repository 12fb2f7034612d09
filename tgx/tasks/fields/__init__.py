"""Learning maps between fields."""
