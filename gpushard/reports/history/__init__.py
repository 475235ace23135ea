"""The answers of `gpushard history`: as text, as JSON and as a page."""
