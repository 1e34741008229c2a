"""Proofs about a shield for all states at once, from the game's own step."""
