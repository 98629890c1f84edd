"""The tensor cores' instructions, and the moves of their fragments."""
