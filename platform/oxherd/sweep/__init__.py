"""Sweeps: searching for settings, confirming the leaders, and reporting on both."""
