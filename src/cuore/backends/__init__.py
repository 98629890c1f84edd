"""The GPU and CPU implementations of the protocol in `base`."""
