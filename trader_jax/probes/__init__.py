"""Measures which words a model relies on: masking, sufficient input subsets and word weights.

A sufficient input subset (SIS; Carter et al., 2019) is a set of a text's words that keeps the model's prediction when
all other words are masked. The searches for them are:

    sis.py             backward elimination and its gradient-based approximation, compiled, for any JAX function
    prefixes.py        the same elimination for an RNN, reusing the states before the masked word
    large_models.py    searches that need few forward passes, for large networks
    black_box.py       searches that need no gradient, for a model that only gives probabilities
    answer_changes.py  searches that need few calls, for a model that only gives label names

`search.py` chooses among the first three, and `driver.py` batches searches and keeps them within a budget.
"""
