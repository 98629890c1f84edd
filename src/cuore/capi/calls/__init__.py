"""The handlers, a file for each family of calls. The runtime's and the driver's forms sit together."""
