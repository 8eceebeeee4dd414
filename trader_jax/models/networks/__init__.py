"""Networks: token ids go in, and logits come out."""
