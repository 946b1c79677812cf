"""Files on a disk or on S3: reading, writing, waiting out outages, locks, and records with a format version."""
