"""From a user's export to a prepared dataset: formats, paths, checks and splits."""
