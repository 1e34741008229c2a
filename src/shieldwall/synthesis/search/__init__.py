"""Finding good contracts from a formula and the local alphabets alone."""
