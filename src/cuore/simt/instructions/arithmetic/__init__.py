"""Instructions that each lane computes on its own."""
