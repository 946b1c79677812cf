"""Scoring a model: the COCO metrics, its mistakes, and the report."""
