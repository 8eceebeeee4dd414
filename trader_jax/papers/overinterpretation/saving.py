"""How the study's networks and tokenizers are rebuilt from a saved model."""
