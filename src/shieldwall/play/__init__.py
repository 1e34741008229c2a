"""Games under shields, as pure JAX functions."""
