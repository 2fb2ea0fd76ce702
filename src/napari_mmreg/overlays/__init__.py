"""Pictures of one slice, as plain arrays."""
