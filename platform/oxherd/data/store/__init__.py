"""A prepared dataset on disk or on S3, and the caches of a node."""
