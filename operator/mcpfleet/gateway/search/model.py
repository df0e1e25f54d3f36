"""The embedding model, which needs the `search` extra. Its methods block, so they run in threads."""

from pathlib import Path

import numpy as np

from mcpfleet.gateway.search.index import Vector

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MAX_TOKENS = 128


def fetch(model: str) -> Path:
    """The folder of `model`, which is a folder or the name of a model on the Hugging Face Hub."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    hf_hub_download(model, _WEIGHTS[0])
    return Path(hf_hub_download(model, _TOKENIZER)).parent


class EmbeddingModel:
    """A sentence-transformers model in ONNX form, with mean pooling."""

    def __init__(self, model: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        folder, options = fetch(model), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        weights = next((folder / name for name in _WEIGHTS if (folder / name).exists()), folder / _WEIGHTS[0])
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed(self, text: str) -> Vector:
        """A vector of length 1."""
        tokens = self._tokenizer.encode(text)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        states = self._session.run(None, {name: np.array([given[name]], np.int64) for name in self._inputs})
        vector: Vector = states[0][0].mean(axis=0)
        return (vector / np.linalg.norm(vector)).astype(np.float32)
