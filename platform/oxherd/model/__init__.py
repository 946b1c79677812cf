"""A trained model: its folder, Megvii's checkpoints, exports, and the detector that runs any of them."""
