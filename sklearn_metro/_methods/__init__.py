"""What is particular to each paper's method."""
