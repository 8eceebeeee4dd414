"""Files and other frameworks: everything that is read from, or written to, the outside."""
