"""Training samples: their order, their augmentation, and the loader."""
