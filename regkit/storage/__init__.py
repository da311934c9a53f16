"""Model files: versioned JSON with no rows and nothing that runs. See docs/saving.md."""
