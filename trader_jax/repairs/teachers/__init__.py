"""Knowledge from outside the user's model: the reference model, a fine-tuned encoder, and unlabelled texts."""
