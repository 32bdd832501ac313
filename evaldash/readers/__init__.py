"""Files and data frames in, checked runs out. One module a format."""
