"""The suites: each chooses its cases, prints their table, and closes with the targets."""
