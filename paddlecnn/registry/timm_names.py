"""Recognises the names of timm's CNNs, so that an error can point to the plugin that has them."""

import re

# timm itself is not asked, because it may not be installed, and its import takes seconds.
FAMILIES = (
    "convmixer", "convnext", "cs3", "csp", "darknet", "densenet", "dla", "dpn", "efficientnet",
    "fasternet", "fbnet", "gernet", "ghostnet", "hardcorenas", "hgnet", "inception", "lcnet",
    "mixnet", "mnasnet", "mobilenet", "mobileone", "rdnet", "regnet", "repghostnet", "repvgg",
    "res2ne", "resnet", "resnext", "rexnet", "selecsls", "semnasnet", "senet", "seresne",
    "spnasnet", "starnet", "tinynet", "vgg", "xception",
)  # fmt: skip
_NAME = re.compile(rf"(tf_|wide_|legacy_)?({'|'.join(FAMILIES)})[a-z0-9_]+(\.[\w-]+)?")


def timm_advice(name: str, installed: bool) -> str:
    """A sentence on a line of its own; empty if the name does not look like one of timm's."""
    if not _NAME.fullmatch(name := name.removeprefix("timm/")):
        return ""
    verb = "use" if installed else "install the plugin paddlecnn-timm, and use"
    return f"\nFor timm's network of that name, {verb} --model timm -M name={name}."
