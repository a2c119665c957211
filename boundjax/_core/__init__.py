"""What every method shares: protocols, families, data checks, splits and training loops."""
