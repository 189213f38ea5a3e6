"""METRO and MMO: search for the costs that serve a metric best."""
