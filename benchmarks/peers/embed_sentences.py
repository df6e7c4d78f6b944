"""all-MiniLM-L6-v2, in its 8-bit ONNX form: 384 dimensions, mean pooling, unit length."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 32


def prepare(texts_path, vectors_path):
    texts = json.loads(Path(texts_path).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(
        hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options
    )

    def work():
        vectors = np.empty((len(texts), 384), np.float32)
        tokens = [np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int64)) for text in texts]
        by_length = np.argsort(list(map(len, tokens)), kind="stable")
        for start in range(0, len(texts), BATCH):
            rows = by_length[start : start + BATCH]
            width = len(tokens[rows[-1]])
            ids = np.array([np.pad(tokens[row], (0, width - len(tokens[row]))) for row in rows])
            mask = (ids > 0).astype(np.int64)  # the id of padding is 0
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            pooled = (model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
            vectors[rows] = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
        np.save(vectors_path, vectors)

    return work
