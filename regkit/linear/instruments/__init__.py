"""What holds for instrumental variables only."""
