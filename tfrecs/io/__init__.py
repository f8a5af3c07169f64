"""Files in and out: formats, headers, the roles of columns and their values."""
