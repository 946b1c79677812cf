"""Stored models, and using them: loading, predicting and scoring."""
