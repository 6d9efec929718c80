"""Files in and out: a reader for each format, which gives typed tables, and safe writes."""
