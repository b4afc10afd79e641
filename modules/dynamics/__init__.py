"""World models for grids, vectors and both."""
