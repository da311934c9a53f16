"""Models of a response that falls into classes, ordered or not."""
