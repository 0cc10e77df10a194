"""Folders as transformers saves them, with small random models and real processors."""

import json
import string
from pathlib import Path

import torch
import transformers

TEXTS = ["a good film", "not the best of the lot, but good", "bad", "the film was bad and long"]
_WORDS = ["the", "good", "bad", "film", "was", "and", "not"]
_SIZES = {"hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.3}
_SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer():
    letters = [*string.ascii_lowercase, *(f"##{each}" for each in string.ascii_lowercase)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS, *letters, ",", "."]
    return transformers.BertTokenizer({token: number for number, token in enumerate(tokens)})


def saved(folder, kind, config, *processors):
    torch.manual_seed(0)
    model = getattr(transformers, kind)(config).eval()
    for part in (model, *processors):
        part.save_pretrained(folder)
    return model


def bert(folder, kind="BertForSequenceClassification", **settings):
    config = transformers.BertConfig(vocab_size=70, max_position_embeddings=48, **_SIZES | settings)
    return saved(folder, kind, config, tokenizer())


def embedder(folder, mode, *more):
    model, kinds = bert(folder, "BertModel"), ["Transformer", "Pooling", *more]
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    Path(folder, "modules.json").write_text(json.dumps(modules))
    Path(folder, "1_Pooling").mkdir()
    Path(folder, "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    return model


def gpt2(folder):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.5}
    config = transformers.GPT2Config(vocab_size=70, bos_token_id=2, eos_token_id=3, **sizes)
    return saved(folder, "GPT2LMHeadModel", config, tokenizer())


def t5(folder):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=70, decoder_start_token_id=0, **sizes)
    return saved(folder, "T5ForConditionalGeneration", config, tokenizer())


def vit(folder, side=16):
    config = transformers.ViTConfig(image_size=side, patch_size=8, num_labels=3, **_SIZES)
    processor = transformers.ConvNextImageProcessorPil(
        size={"shortest_edge": side}, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4]
    )
    return saved(folder, "ViTForImageClassification", config, processor), processor


def wav2vec2(folder):
    Path(folder).mkdir()
    letters = {each: n for n, each in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|ABC"])}
    Path(folder, "vocab.json").write_text(json.dumps(letters))
    processor = transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(Path(folder, "vocab.json")),
    )
    strides = {"conv_dim": (8, 8), "conv_stride": (20, 16), "conv_kernel": (20, 16)}
    config = transformers.Wav2Vec2Config(vocab_size=len(letters), **strides, **_SIZES)
    return saved(folder, "Wav2Vec2ForCTC", config, processor), processor
