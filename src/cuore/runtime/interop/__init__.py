"""Other libraries' arrays: reading them as arguments and views, and exporting ours."""
