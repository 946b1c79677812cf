"""Running on Ray. The only importer of it."""
