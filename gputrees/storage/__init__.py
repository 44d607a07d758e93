"""A fit as plain arrays and JSON, and the file that holds them. See docs/file-format.md."""
