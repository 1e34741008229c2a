"""JAX functions over bounded integers as circuits, about which a SAT solver proves things."""
