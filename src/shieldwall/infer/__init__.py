"""Learning graphs and opponents from play."""
