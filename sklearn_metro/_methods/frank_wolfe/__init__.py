"""Macro-at-k: Frank-Wolfe over rules that give each row k labels."""
