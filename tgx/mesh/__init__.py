"""Triangle meshes: files, distances along the surface, and the scores of a correspondence."""
