"""The experiment of the TRADER paper (Tao et al., ICSE 2020), which repairs RNNs through their embeddings."""
