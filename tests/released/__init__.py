"""What the latest release promised, and the programs that record it."""
