"""Asking one expert after another, and combining their answers."""
