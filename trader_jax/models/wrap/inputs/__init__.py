"""What is inferred about a user's `encode`: its tokens, its padding and the arguments that it makes."""
