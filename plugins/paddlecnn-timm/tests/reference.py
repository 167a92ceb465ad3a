"""Run by timm's Python: writes each network's trace, random weights, and logits for some images.

Usage: python reference.py FOLDER NAME...   FOLDER holds images.npy.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file

sys.path.append(str(Path(__file__).parents[1] / "paddlecnn_timm"))
from tracer import trace


def randomise(network, images):
    """timm starts many weights at 0 or 1, which would hide the layers that they belong to."""
    norms = [module for module in network.modules() if hasattr(module, "running_mean")]
    for name, value in network.named_parameters():
        if value.ndim > 1:
            value.normal_(0, value[0].numel() ** -0.5)
        elif name.endswith("bias"):
            value.normal_(0, 0.2)
        else:
            value.uniform_(0.3, 0.9)
    # Statistics near the true ones keep the images' differences alive through a deep network.
    for norm in norms:
        norm.momentum = 1.0
    network.train()(images)
    for norm in norms:
        norm.running_var.mul_(torch.empty_like(norm.running_var).uniform_(0.8, 1.3)).add_(0.01)
        norm.running_mean.add_(0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean))
    network.eval()
    # Each network's logits then vary equally between images, so one tolerance suits them all.
    network.get_classifier().weight.mul_(0.2 / network(images).std(dim=0).max())


folder = Path(sys.argv[1])
images = torch.from_numpy(np.load(folder / "images.npy")) / 255
torch.set_grad_enabled(False)
torch.set_num_threads(1)
for name in sys.argv[2:]:
    torch.manual_seed(0)
    (folder / f"{name}.json").write_text(json.dumps(trace(name)))
    network = timm.create_model(name, num_classes=10)
    randomise(network, images)
    save_file(network.state_dict(), folder / f"{name}.safetensors")
    np.save(folder / f"{name}.npy", network(images).numpy())
