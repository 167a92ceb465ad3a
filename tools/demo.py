"""Install paddlecnn, train a small network on synthetic glyphs, and classify an image."""

import time

from environment import ROOT, install, run

DRAW = """
import sys
from PIL import Image, ImageDraw
image = Image.new("L", (64, 64), "white")
ImageDraw.Draw(image).text((32, 32), "R", fill="black", anchor="mm", font_size=56)
image.save(sys.argv[1])
"""

programs = install(".venv", "--editable", ".[cpu]")
tool = (programs / "paddlecnn").relative_to(ROOT)
model = f"runs/demo-{time.strftime('%Y%m%d-%H%M%S')}"
image = f"{model}-R.png"


def paddlecnn(arguments: str) -> None:
    print(f"\n$ {tool} {arguments}", flush=True)
    run(ROOT / tool, *arguments.split())


paddlecnn(f"train --model convnet --data glyphs --epochs 4 --out {model}")
run(programs / "python", "-c", DRAW, image)
paddlecnn(f"infer {model} {image} --top 3")
print(f"""
Next, from {ROOT}, open {model}/report.html and try:
  {tool} eval {model}
  {tool} explain {model} {image} --out runs/heat.png
  {tool} train --model speednet -M size=micro --data cifar10 --epochs 1
  {tool} train --model mobilenetv3-small --pretrained --data YOUR_PHOTOS""")
