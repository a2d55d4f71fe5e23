"""Tiny models of text with random weights, stored as transformers does, and run by NumPy."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import special

from uqjax.inputs.tokenizer import word_pieces

WIDTH, HEADS, BLOCKS, POSITIONS = 16, 2, 2, 40
WORDS = ["good", "fine", "bad", "poor", "red", "blue", "the", "a", "film", "was", "café", "##s"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]

_BERT = {
    "block": "encoder.layer",
    "attention": [f"attention.self.{name}" for name in ("query", "key", "value")],
    "others": ["attention.output.dense", "intermediate.dense", "output.dense"],
    "norms": ["attention.output.LayerNorm", "output.LayerNorm"],
    "head": ["pooler.dense", "classifier"],
}
NAMES = {
    "bert": _BERT,
    "roberta": _BERT | {"head": ["classifier.dense", "classifier.out_proj"]},
    "distilbert": {
        "block": "transformer.layer",
        "attention": [f"attention.{letter}_lin" for letter in "qkv"],
        "others": ["attention.out_lin", "ffn.lin1", "ffn.lin2"],
        "norms": ["sa_layer_norm", "output_layer_norm"],
        "head": ["pre_classifier", "classifier"],
    },
    "mpnet": _BERT
    | {
        "attention": [f"attention.attn.{letter}" for letter in "qkv"],
        "others": ["attention.attn.o", "intermediate.dense", "output.dense"],
        "norms": ["attention.LayerNorm", "output.LayerNorm"],
    },
}


def write_model(folder, kind="bert", classes=None, pooling=None, *, only_vocabulary=False):
    """With `classes` it is a classifier, and with `pooling` one of sentence-transformers."""
    random, names, tensors = np.random.default_rng(0), NAMES[kind], {}

    def layer(name, *shape):
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = is_norm + random.normal(size=shape) * (0.1 if is_norm else 0.2)
        tensors[f"{name}.bias"] = random.normal(size=shape[0]) * 0.1

    tables = {"word": len(VOCABULARY), "position": POSITIONS}
    tables |= {"token_type": 2} if kind in ("bert", "roberta") else {}
    for name, rows in tables.items():
        scale = 1 if name == "word" else 0.2
        tensors[f"embeddings.{name}_embeddings.weight"] = scale * random.normal(size=(rows, WIDTH))
    layer("embeddings.LayerNorm", WIDTH)
    if kind == "mpnet":
        tensors["encoder.relative_attention_bias.weight"] = random.normal(size=(32, HEADS))
    sizes = [(WIDTH, WIDTH)] * 4 + [(2 * WIDTH, WIDTH), (WIDTH, 2 * WIDTH), (WIDTH,), (WIDTH,)]
    for block in range(BLOCKS):
        for name, shape in zip(
            names["attention"] + names["others"] + names["norms"], sizes, strict=True
        ):
            layer(f"{names['block']}.{block}.{name}", *shape)
    if classes:
        tensors = {f"{kind}.{name}": tensor for name, tensor in tensors.items()}
        layer(f"{kind}." * (kind == "bert") + names["head"][0], WIDTH, WIDTH)
        layer(names["head"][1], len(classes), WIDTH)
    else:
        layer("lm_head.dense", WIDTH, WIDTH)
    folder.mkdir(exist_ok=True)
    save_file({name: np.float32(x) for name, x in tensors.items()}, folder / "model.safetensors")

    keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
    keys = ("n_layers", "dim", "n_heads", "hidden_dim") if kind == "distilbert" else keys
    config = dict(zip(keys, (BLOCKS, WIDTH, HEADS, 2 * WIDTH), strict=True))
    config |= {"model_type": kind, "vocab_size": len(VOCABULARY), "pad_token_id": 0}
    config |= {"max_position_embeddings": POSITIONS}
    if classes:
        config |= {"architectures": ["XForSequenceClassification"]}
        config |= {"id2label": dict(enumerate(classes))}
    files = {"config.json": config, "tokenizer_config.json": {"model_max_length": 10**30}}
    if only_vocabulary:
        (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", "utf-8")
    else:
        files["tokenizer.json"] = word_pieces(VOCABULARY, {"strip_accents": False})
    if pooling:
        modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        files["modules.json"] = [
            {"path": path, "type": f"sentence_transformers.models.{name}"}
            for path, name in modules.items()
        ]
        modes = ("cls_token", "mean_tokens", "max_tokens")
        files["1_Pooling/config.json"] = {f"pooling_mode_{x}": x.startswith(pooling) for x in modes}
        files["sentence_bert_config.json"] = {"max_seq_length": 24}
        (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def by_numpy(folder, kind, text, pooling="mean"):
    """One text's pooled features, or with the pooling None its logits, with no padding."""
    stored, names = load_file(folder / "model.safetensors"), NAMES[kind]
    tensors = {name.removeprefix(f"{kind}."): np.float64(x) for name, x in stored.items()}
    ids = np.array([VOCABULARY.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]])

    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    places = np.arange(len(ids)) + (kind in ("roberta", "mpnet"))
    x = tensors["embeddings.word_embeddings.weight"][ids]
    x = x + tensors["embeddings.position_embeddings.weight"][places]
    x = norm(
        x + tensors.get("embeddings.token_type_embeddings.weight", [0])[0], "embeddings.LayerNorm"
    )
    bias = 0
    if kind == "mpnet":
        # Distances from 8 on share buckets, which end at these distances.
        ahead = np.arange(len(ids)) - np.arange(len(ids))[:, None]
        far = 8 + np.searchsorted([12, 16, 23, 32, 46, 64, 91], abs(ahead), "right")
        buckets = 16 * (ahead > 0) + np.where(abs(ahead) < 8, abs(ahead), far)
        bias = tensors["encoder.relative_attention_bias.weight"][buckets].transpose(2, 0, 1)
    for block in range(BLOCKS):
        at = f"{names['block']}.{block}."
        q, k, v = (
            dense(x, at + n).reshape(len(x), HEADS, -1).swapaxes(0, 1) for n in names["attention"]
        )
        weights = special.softmax(q @ k.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS) + bias, axis=2)
        mixed = (weights @ v).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(mixed, at + names["others"][0]), at + names["norms"][0])
        hidden = dense(x, at + names["others"][1])
        x = norm(
            x + dense(hidden * special.ndtr(hidden), at + names["others"][2]),
            at + names["norms"][1],
        )
    if pooling:
        return {"mean": x.mean(0), "max": x.max(0), "cls": x[0]}[pooling]
    first = dense(x[0], names["head"][0])
    return dense(first.clip(0) if kind == "distilbert" else np.tanh(first), names["head"][1])


def reviews(count, seed=0, longest=12):
    """Texts of mixed length, whose class shows in most of their words."""
    random, labels = np.random.default_rng(seed), ["positive", "negative"] * (count // 2)
    words = {"positive": ["good", "fine"], "negative": ["bad", "poor"]}
    texts = [
        " ".join(random.choice(3 * words[label] + WORDS[6:10], random.integers(5, longest + 1)))
        for label in labels
    ]
    return texts, labels
