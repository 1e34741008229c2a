"""Local, joint and contract shields on a game's whole graph."""
