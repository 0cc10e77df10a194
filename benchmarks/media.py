"""Whether pretrained speech and vision models run each objective from files, with no glue.

    python benchmarks/media.py RECORDINGS PICTURES [--executions 32] [--rows vit:nan ...]

Both are folders. ViT and DETR are first copied to a folder, and opened from there.
"""

import argparse
import time
from itertools import product
from pathlib import Path

from common import SCRATCH, campaign, header, row
from huggingface_hub import snapshot_download

SPEECH = {"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h"}
VISION = {"vit": "google/vit-base-patch16-224", "detr": "facebook/detr-resnet-50"}
ROWS = list(map(":".join, product([*SPEECH, *VISION], ("nan", "quantization", "metamorphic"))))


def measure(name, objective, asked):
    if name in SPEECH:
        model, seeds, relation = f"hf:{SPEECH[name]}", asked.recordings, "noise"
    else:
        model, seeds, relation = Path(SCRATCH.name, name), asked.pictures, "blur"
        snapshot_download(VISION[name], local_dir=model, allow_patterns=["*.json", "*.safetensors"])
    options = {"quantization": {"against": "int8"}, "metamorphic": {"relation": relation}}
    start = time.process_time()
    summary = campaign(
        model,
        objective=objective,
        seeds=seeds,
        executions=asked.executions,
        **options.get(objective, {}),
    )
    broken = f"{summary.seeds.broken} of {summary.seeds.total}"
    seconds = f"{time.process_time() - start:.0f}"
    row(name, objective, summary.executions, broken, summary.verdict, seconds)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("recordings")
    parser.add_argument("pictures")
    parser.add_argument("--executions", type=int, default=32)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    asked = parser.parse_args()
    header("Model", "Objective", "Executions", "Seeds broken", "Verdict", "CPU seconds")
    for each in asked.rows:
        measure(*each.split(":"), asked)


if __name__ == "__main__":
    main()
