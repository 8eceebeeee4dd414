"""Models of transformers, PEFT, sentence-transformers and SetFit."""
