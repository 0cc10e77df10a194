"""A DETR whose ResNet was saved from timm, loaded where timm is missing.

transformers has the same ResNet under other names.
"""

from typing import Any

from fuzzer.targets.huggingface.folder import Folder

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_ROOT = r"backbone\.(?:conv_encoder\.)?model\."


def without_timm(library: Any, folder: Folder) -> dict[str, Any]:
    """Give the keywords for `from_pretrained` that do so, or none if there is no need or no way."""
    config = folder.config
    timm = config.get("backbone_config") or config
    depths = _DEPTHS.get(timm.get("backbone") or "")
    is_timm = timm.get("model_type") == "timm_backbone" or config.get("use_timm_backbone", True)
    is_detr = config.get("model_type") in ("detr", "conditional_detr", "table-transformer")
    if not (is_detr and is_timm and depths) or config.get("dilation") or _has_timm():
        return {}
    settings = library.AutoConfig.for_model(
        **config
        | {
            "backbone_config": library.ResNetConfig(depths=depths, out_indices=[1, 2, 3, 4]),
            "backbone": None,
            "backbone_kwargs": None,
            "use_timm_backbone": False,
        }
    )
    return {"config": settings, "key_mapping": _names()}


def _has_timm() -> bool:
    try:
        __import__("timm")
    except Exception:  # It needs a torchvision that was built for this PyTorch.
        return False
    return True


def _names() -> dict[str, str]:
    kinds = {"conv": "convolution", "bn": "normalization"}
    names = {f"{old}1": f"embedder.embedder.{new}" for old, new in kinds.items()}
    for stage in range(4):
        old_block, block = rf"layer{stage + 1}\.(\d+)\.", rf"encoder.stages.{stage}.layers.\1."
        for place, (old, new) in enumerate(kinds.items()):
            names[rf"{old_block}downsample\.{place}"] = f"{block}shortcut.{new}"
            names |= {f"{old_block}{old}{n + 1}": f"{block}layer.{n}.{new}" for n in range(3)}
    return {rf"{_ROOT}{old}\.": f"backbone.model.{new}." for old, new in names.items()}
