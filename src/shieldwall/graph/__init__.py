"""Exploring, storing, reading and writing joint graphs."""
