"""What happens to PTX on its way to a device: checks, options, imported variables and register counts."""
