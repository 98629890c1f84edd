"""The checked form of a kernel, which shows native/check/ its every access and synchronisation."""
