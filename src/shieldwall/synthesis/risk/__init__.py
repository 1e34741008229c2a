"""Shields that keep the chance of an unsafe episode below a bound."""
