"""One function for each command. It opens what the flags name, calls the pipeline, and keeps the result."""
