"""Shields from views, for teams whose joint states cannot be listed."""
