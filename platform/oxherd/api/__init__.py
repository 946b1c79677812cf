"""One module for each verb. The command line and `import oxherd` both come here."""
