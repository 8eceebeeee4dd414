"""The overinterpretation study, and its six systems for code and bug reports."""
