"""The dock widgets, and the parts that they share."""
