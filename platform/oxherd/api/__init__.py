"""One module for each command. The command line and `import oxherd` both come here."""
