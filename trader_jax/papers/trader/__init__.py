"""The experiment of Tao et al., ICSE 2020."""
