"""The one directory that is put on the path of the user's pytest."""
