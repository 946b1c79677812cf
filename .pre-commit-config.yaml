# The hooks use the project's own .venv, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: settings
        name: regenerate docs/settings.md
        entry: .venv/bin/python docs/settings.py
        language: system
        files: ^platform/oxherd/config/
        pass_filenames: false
