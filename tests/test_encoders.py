"""A pre-trained encoder is run as its own library runs it, or refused."""

import json

import pytest
from test_transformers import tiny

from trader_jax.io.foreign.transformer import load_encoder, load_transformer
from trader_jax.io.hub import NotNative


@pytest.mark.parametrize("removed", [(), ("config.json", "model.safetensors")])
def test_a_model_with_adapters_is_never_read_as_its_base(tmp_path, removed):
    tiny(tmp_path, "bert")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    for name in removed:
        (tmp_path / name).unlink()
    for load in (load_transformer, load_encoder, lambda name: load_transformer(name, labels=["a", "b"])):
        with pytest.raises(NotNative, match="has adapters"):
            load(str(tmp_path))
