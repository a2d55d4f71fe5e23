"""Brings the `config.json` of an older format up to date.

A field that an older run lacks gets here the value that the run had in effect. So the defaults of
the dataclasses are free to change.
"""

from typing import Any

FORMAT_VERSION = 3

Config = dict[str, Any]


def migrated(stored: Config) -> Config:
    for step in (_from_version_1, _from_version_2)[stored["format_version"] - 1 :]:
        stored = step(stored)
    return stored | {"format_version": FORMAT_VERSION}


def _from_version_1(stored: Config) -> Config:
    stored = {"earlier_classes": (), "preset": None, "method_package": "uqjax"} | stored
    if stored["method"]["name"] == "mcsd":
        _fill(stored, "method", stratified=False)
    _fill(stored, "training", "class_weight", "loss", "augment", "callback")
    _fill(stored, "training", new_output=False, spread_members=False)
    _fill(stored, "architecture", hidden=0)
    _fill(stored, "reading", "train_split", "validation_split", "test_split", test_fraction=0.2)
    _fill(stored, "reading", "data_dir", "target", "ignore", "image_size", "classes", "stream")
    _fill(stored, "reading", "encoding", "decimal", "class_order")
    _fill(stored, "reading", header=True, merge_classes=True, bit_depth=16)
    _fill(stored, "inputs", "bit_depth", "columns", "byte_masks", "fill", "features", "span")
    _fill(stored, "inputs", crop=1.0, crop_all=True, interpolation="bicubic")
    _fill(stored, "inputs", target=stored["reading"]["target"])
    return stored


def _from_version_2(stored: Config) -> Config:
    if stored["method"]["name"] == "mcsd":
        _fill(stored, "method", "block_rates")
    if stored["method"]["name"] == "laplace":
        _fill(stored, "method", stratified=False)
    _fill(stored, "training", cutout=0, mixup=0.0, ema=0.0, head_dropout=0.0, folds=0)
    _fill(stored, "training", keep_best=False, warm_heads=False, feature_scores=False)
    _fill(stored, "training", "head_epochs", calibrate=False, linear_probe=False)
    _fill(stored, "training", stopping_share=1.0, stopping_margin=0.0)
    _fill(stored, "training", std_weighting=False, unfamiliar_rate=0.0)
    _fill(stored, "reading", "keep", "time", "text", "ignore_label", group="", stratify=False)
    _fill(stored, "architecture", "norm_epsilon")
    kind = "image" if len(stored["inputs"]["shape"]) == 3 else "table"
    _fill(stored, "inputs", "border", crop_mode="center", kind=kind)
    _fill(stored, "inputs", "offset", "target_offset", day_first=())
    _fill(stored, "inputs", "knots" if kind == "table" else "enlarged")
    if stored["task"]["name"] == "regression":
        _fill(stored, "task", nonnegative=())
    of_init = {"measured": (), "init_outputs": None, "from_outside": None, "earlier_epochs": 0}
    return of_init | {"sampling": {}} | stored


def _fill(stored: Config, part: str, *nones: str, **values: Any) -> None:
    stored[part] = dict.fromkeys(nones) | values | stored.get(part, {})
