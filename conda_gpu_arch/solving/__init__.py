"""From conda's own solution to the one that is installed."""
