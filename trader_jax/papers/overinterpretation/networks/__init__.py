"""The networks of the systems for code search, code summarization and duplicate bug reports."""
