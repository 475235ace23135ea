"""The four rules of docs/blame.md: 1 and 2 in `ledger`, 3 in `trials`, 4 in `cards`."""
