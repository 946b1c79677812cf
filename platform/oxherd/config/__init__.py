"""One typed, frozen config, and how defaults, a recipe, a file and flags combine into it."""
