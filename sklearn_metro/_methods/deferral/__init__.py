"""Two-stage deferral: a classifier, experts, and a router between them."""
