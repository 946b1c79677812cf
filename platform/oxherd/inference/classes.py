"""Relating a model's classes to a dataset's."""

from oxherd.data.class_names import match_classes

__all__ = ["match_classes"]
