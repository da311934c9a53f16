"""From a formula and a frame to blocks of numbers."""
