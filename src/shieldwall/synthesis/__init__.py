"""Making shields: a folder for each backend."""
