"""What starts where. These functions read every owner, and keep no state."""
