"""What an expert would write for a few hundred photos: fine-tune all of ConvNeXt in timm.

Usage: bench_expert.py FOLDER SEED, where FOLDER has train/ and test/, each with class folders.
It prints the test accuracy.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional

SIDE, EPOCHS, BATCH, SHIFT = 160, 5, 16, 8
MEAN, STD = (
    255 * torch.tensor(v).view(3, 1, 1) for v in [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]
)


def read(path: Path) -> np.ndarray:
    image = Image.open(path)
    image.draft("RGB", (2 * SIDE, 2 * SIDE))
    return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def load(folder: Path, classes: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    paths = sorted(folder.glob("*/*"))
    with ThreadPoolExecutor() as pool:
        images = torch.from_numpy(np.stack(list(pool.map(read, paths)))).permute(0, 3, 1, 2)
    return images, torch.tensor([classes.index(path.parent.name) for path in paths])


def main(folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    classes = sorted(path.name for path in (folder / "train").iterdir())
    images, labels = load(folder / "train", classes)
    model = timm.create_model("convnext_tiny.fb_in22k", pretrained=True, num_classes=len(classes))
    model = model.to(memory_format=torch.channels_last)
    head = list(model.get_classifier().parameters())
    body = [p for p in model.parameters() if all(p is not other for other in head)]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": head}], fused=True)
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [1e-4, 2e-3], steps, pct_start=0.2)
    bfloat16 = (
        torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu._is_avx512_bf16_supported()
    )

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return model(((batch - MEAN) / STD).contiguous(memory_format=torch.channels_last))

    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            padded = functional.pad(images[rows].float(), [SHIFT] * 4, mode="reflect")
            top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
            shifted = padded[:, :, top : top + SIDE, left : left + SIDE]
            functional.cross_entropy(logits(shifted), labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    images, labels = load(folder / "test", classes)
    model.eval()
    with torch.inference_mode():
        predicted = torch.cat([logits(batch).argmax(1) for batch in images.split(BATCH)])
    print((predicted == labels).float().mean().item())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
