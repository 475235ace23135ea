"""`--gpu-tool` inside lit: which commands wait for a GPU slot, and how they get it."""
