"""How alike texts are, as one cosine over their n-grams and the encoder's vectors."""

import numpy as np
from jaxtyping import Float

from trader_jax.reference.features import NGRAMS, TextFeatures
from trader_jax.reference.kernels import Rows, chunks


def cosine_similarities(features: TextFeatures, rows: Rows) -> Float[np.ndarray, "rows all"]:
    """For these rows and all rows, the mean of the cosines of their TF-IDF and of any encoder's last layer.

    Example:
        >>> from trader_jax.reference.features import text_features
        >>> found = cosine_similarities(text_features(["lost card", "lost cards", "fees"]), np.arange(3))
        >>> bool(found[0, 1] > found[0, 2])
        True
    """
    from sklearn.preprocessing import normalize

    kernels = features.kernels()
    every = np.arange(len(features))
    ngrams = normalize(kernels[NGRAMS].inputs(every))
    columns = ngrams.T.tocsr()
    cosines = np.vstack([(ngrams[rows[chunk]] @ columns).toarray() for chunk in chunks(len(rows), 256)])
    if "last_layer" not in kernels:
        return cosines
    vectors = normalize(kernels["last_layer"].inputs(every))
    return (cosines + vectors[rows] @ vectors.T) / 2
