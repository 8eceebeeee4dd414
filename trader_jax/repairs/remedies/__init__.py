"""One remedy for each kind of cause. A remedy changes how a model is trained, and never the user's files."""
