"""How alike texts are, as one cosine over their n-grams and the encoder's vectors."""

import numpy as np
from jaxtyping import Float

from trader_jax.reference.features import NGRAMS, TextFeatures
from trader_jax.reference.kernels import Rows, chunks


def cosine_similarities(features: TextFeatures, rows: Rows) -> Float[np.ndarray, "rows rows"]:
    """The mean of the cosines of the TF-IDF rows and, with an encoder, of its last layer.

    Example:
        >>> from trader_jax.reference.features import text_features
        >>> found = cosine_similarities(text_features(["lost card", "lost cards", "fees"]), np.arange(3))
        >>> bool(found[0, 1] > found[0, 2])
        True
    """
    from sklearn.preprocessing import normalize

    kernels = features.kernels()
    ngrams = normalize(kernels[NGRAMS].inputs(rows))
    # Of the million hashed columns, these texts use few.
    ngrams = ngrams[:, np.unique(ngrams.indices)]
    columns = ngrams.T.tocsr()
    cosines = np.vstack([(ngrams[chunk] @ columns).toarray() for chunk in chunks(len(rows), 256)])
    if "last_layer" not in kernels:
        return cosines
    vectors = normalize(kernels["last_layer"].inputs(rows))
    return (cosines + vectors @ vectors.T) / 2
