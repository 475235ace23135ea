"""What many runs show together. docs/history.md gives each rule and its limits."""
