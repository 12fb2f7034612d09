"""A graph from tables. Only this folder uses Arrow, and it is imported when a table is first read."""
