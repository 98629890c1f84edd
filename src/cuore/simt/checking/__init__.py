"""The checked form of a kernel, in which native/check/ judges every access and hears of every synchronisation."""
