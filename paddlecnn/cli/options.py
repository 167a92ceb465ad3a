"""Options that several commands share."""

import re
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from paddlecnn.registry.finder import Kind


def _parse_shape(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[int, int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([13])[x×*,]([1-9]\d{0,3})[x×*,]([1-9]\d{0,3})", text.strip().lower())
    if not match:
        raise click.BadParameter(
            f"{text!r} is not 1 or 3 channels x height x width, as in 3x32x32."
        )
    return int(match[1]), int(match[2]), int(match[3])


def _parse_pairs(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _plugin_names(kind: "Kind", start: str) -> list[str]:
    from paddlecnn.registry.finder import by_usable_name

    return [name for name in by_usable_name(kind) if name.startswith(start)]


def complete_model(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return _plugin_names("model", start)


def complete_data(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in _plugin_names("reader", start)]
    return names or [CompletionItem(start, type="file")]


input_shape = click.option(
    "--input", metavar="CxHxW", callback=_parse_shape, help="The size that the network sees."
)
model_options = click.option(
    "-M", "--model-option", "model_options", metavar="NAME=VALUE", multiple=True,
    callback=_parse_pairs, help="An option of the model; `paddlecnn models NAME` lists them.",
)  # fmt: skip
data_options = click.option(
    "-D", "--data-option", "data_options", metavar="NAME=VALUE", multiple=True,
    callback=_parse_pairs, help="An option of the reader; `paddlecnn datasets NAME` lists them.",
)  # fmt: skip
fit = click.option(
    "--fit",
    type=click.Choice(["stretch", "pad", "crop"]),
    help="How an image takes the network's shape.  [default: stretch]",
)
place = click.option(
    "--place", default="auto", show_default=True, metavar="auto|cpu|gpu|gpu:N", help="Where to run."
)
threads = click.option(
    "--threads", type=click.IntRange(min=1), help="CPU threads.  [default: one for each core]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
verbose = click.option("--verbose", is_flag=True, help="Show Paddle's own log lines.")
