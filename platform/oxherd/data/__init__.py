"""From a user's dataset to training batches: readers, checks, shards, sample order, augmentation and the loader."""
