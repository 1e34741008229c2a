"""Games: their rules, in JAX or in plain Python, and what they compute."""
