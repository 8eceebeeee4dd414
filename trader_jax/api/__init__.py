"""The pipeline, with one function for each verb: objects go in, and typed findings come out. No file is touched."""
