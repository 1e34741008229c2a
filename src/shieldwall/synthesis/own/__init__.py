"""Shields from each agent's own observations."""
