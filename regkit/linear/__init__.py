"""What holds for least squares only: sums of squares, exact tests, deletion and searches."""
