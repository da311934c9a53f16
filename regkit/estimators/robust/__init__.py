"""M-estimation: losses, passes, the descent, and a start that outliers cannot move."""
