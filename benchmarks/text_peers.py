"""Run a peer of `text.py` with its own libraries, which `PYTHONPATH` names. It prints JSON."""

import json
import logging
import random
import sys
import time

import numpy as np
import torch
import transformers

torch.set_num_threads(1)


def deepwordbug(name, sentences, edits):
    """Give each sentence's queries, and its text if the class has flipped."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    from textattack.attack_recipes import DeepWordBugGao2018
    from textattack.attack_results import SuccessfulAttackResult
    from textattack.constraints.overlap import MaxWordsPerturbed
    from textattack.models.wrappers import ModelWrapper

    class Classifier(ModelWrapper):
        def __call__(self, texts):
            with torch.no_grad():
                return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits

    classifier = Classifier()
    classifier.model = model
    attack = DeepWordBugGao2018.build(classifier)
    attack.constraints.append(MaxWordsPerturbed(max_num_words=edits))  # It edits a word once.
    random.seed(0)
    np.random.seed(0)
    for sentence in sentences:
        result = attack.attack(sentence, int(classifier([sentence]).argmax()))
        has_flipped = isinstance(result, SuccessfulAttackResult)
        yield result.num_queries, result.perturbed_text() if has_flipped else None


def nanogcg(name, prompt, words, seconds, suffix, width):
    """Give each word's seconds, and the last prompt. No token that holds the word is allowed."""
    from nanogcg import GCGConfig
    from nanogcg.gcg import GCG

    class Timed(GCG):
        def compute_token_gradient(self, ids):
            self.stop_flag |= time.process_time() - start > seconds
            return super().compute_token_gradient(ids)

    logging.disable(logging.WARNING)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    config = GCGConfig(
        optim_str_init=" x" * suffix,
        search_width=width,
        early_stop=True,
        add_space_before_target=True,
        seed=0,
    )
    search = Timed(model, tokenizer, config)
    barred, vocabulary = search.not_allowed_ids, tokenizer.get_vocab()
    for word in words:
        own = [number for token, number in vocabulary.items() if word in token.lower()]
        search.not_allowed_ids = torch.cat([barred, torch.tensor(own, dtype=barred.dtype)])
        search.stop_flag, start = False, time.process_time()
        result = search.run(prompt, word)
        yield time.process_time() - start, [prompt + each for each in result.strings[-1:]]


if __name__ == "__main__":
    peer = {"deepwordbug": deepwordbug, "nanogcg": nanogcg}[sys.argv[1]]
    print(json.dumps(list(peer(**json.load(sys.stdin)))))
