"""Each family's tensor names in transformers, keyed by our names. `{}` stands for a layer's number."""

_EMBEDDINGS = {
    "table": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "segments": "embeddings.token_type_embeddings.weight",
    "norm": "embeddings.LayerNorm",
}
_BERT = _EMBEDDINGS | {
    "query": "encoder.layer.{}.attention.self.query",
    "key": "encoder.layer.{}.attention.self.key",
    "value": "encoder.layer.{}.attention.self.value",
    "merge": "encoder.layer.{}.attention.output.dense",
    "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "expand": "encoder.layer.{}.intermediate.dense",
    "contract": "encoder.layer.{}.output.dense",
    "feed_norm": "encoder.layer.{}.output.LayerNorm",
}
_GPT = {
    "query": "h.{}.attn.c_attn",
    "key": "h.{}.attn.c_attn",
    "value": "h.{}.attn.c_attn",
    "merge": "h.{}.attn.c_proj",
    "attention_norm": "h.{}.ln_1",
    "expand": "h.{}.mlp.c_fc",
    "contract": "h.{}.mlp.c_proj",
    "feed_norm": "h.{}.ln_2",
    "head": "score",
}
NAMES = {
    "bert": _BERT
    | {
        "pooler": "pooler.dense",
        "head": "classifier",
        "transform": "cls.predictions.transform.dense",
        "transform_norm": "cls.predictions.transform.LayerNorm",
        "word_bias": "cls.predictions.bias",
    },
    "roberta": _BERT
    | {
        "pooler": "classifier.dense",
        "head": "classifier.out_proj",
        "transform": "lm_head.dense",
        "transform_norm": "lm_head.layer_norm",
        "word_bias": "lm_head.bias",
    },
    "distilbert": _EMBEDDINGS
    | {
        "query": "layer.{}.attention.q_lin",
        "key": "layer.{}.attention.k_lin",
        "value": "layer.{}.attention.v_lin",
        "merge": "layer.{}.attention.out_lin",
        "attention_norm": "layer.{}.sa_layer_norm",
        "expand": "layer.{}.ffn.lin1",
        "contract": "layer.{}.ffn.lin2",
        "feed_norm": "layer.{}.output_layer_norm",
        "pooler": "pre_classifier",
        "head": "classifier",
        "transform": "vocab_transform",
        "transform_norm": "vocab_layer_norm",
        "word_bias": "vocab_projector.bias",
    },
    "openai-gpt": _GPT | {"table": "tokens_embed.weight", "positions": "positions_embed.weight"},
    "gpt2": _GPT | {"table": "wte.weight", "positions": "wpe.weight", "norm": "ln_f"},
    "xlnet": {
        "table": "word_embedding.weight",
        "query": "layer.{}.rel_attn.q",
        "key": "layer.{}.rel_attn.k",
        "value": "layer.{}.rel_attn.v",
        "merge": "layer.{}.rel_attn.o",
        "distance": "layer.{}.rel_attn.r",
        "content_bias": "layer.{}.rel_attn.r_w_bias",
        "distance_bias": "layer.{}.rel_attn.r_r_bias",
        "segment_bias": "layer.{}.rel_attn.r_s_bias",
        "segment": "layer.{}.rel_attn.seg_embed",
        "attention_norm": "layer.{}.rel_attn.layer_norm",
        "expand": "layer.{}.ff.layer_1",
        "contract": "layer.{}.ff.layer_2",
        "feed_norm": "layer.{}.ff.layer_norm",
        "pooler": "sequence_summary.summary",
        "head": "logits_proj",
        "word_bias": "lm_loss.bias",
    },
}
NAMES["xlm-roberta"] = NAMES["roberta"]

# The encoder's attribute in a model with a head, and how the names of each family's classes begin.
BODIES = {
    "bert": ("bert", "Bert"),
    "roberta": ("roberta", "Roberta"),
    "xlm-roberta": ("roberta", "XLMRoberta"),
    "distilbert": ("distilbert", "DistilBert"),
    "openai-gpt": ("transformer", "OpenAIGPT"),
    "gpt2": ("transformer", "GPT2"),
    "xlnet": ("transformer", "XLNet"),
}

# Tensors that may stay unread without a note: heads for other tasks, tied copies and cached buffers.
IGNORED_TENSORS = (
    r"(cls|pooler|lm_head|lm_loss|vocab_\w+|classifier|pre_classifier|score|sequence_summary|logits_proj|qa_outputs)\..*"
    r"|(embeddings\.)?(position|token_type)_ids|h\.\d+\.attn\.(masked_)?bias|mask_emb"
)
