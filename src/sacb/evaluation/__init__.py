"""What arms and rules would have earned, from a log of decisions."""
