"""YOLOX and its loss, in torch alone. Modules keep Megvii's attribute names, so their checkpoints load unchanged."""
