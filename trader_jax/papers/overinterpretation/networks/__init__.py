"""Published networks for code search, code summarization and duplicate bug reports."""
