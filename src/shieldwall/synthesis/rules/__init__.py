"""Shields whose masks are a rule over one agent's observation: found, or given by the user."""
