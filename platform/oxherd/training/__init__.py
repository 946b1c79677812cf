"""The training loop and what it is made of. It needs neither Ray nor MLflow."""
