"""`paddlecnn models`: list the installed networks, or describe one."""

import click

from paddlecnn.cli import options
from paddlecnn.cli.catalogue import describe_plugin, list_plugins
from paddlecnn.registry import finder


@click.command()
@click.argument("name", required=False, shell_complete=options.complete_model)
@options.as_json
def command(name: str | None, as_json: bool) -> None:
    """List the installed networks, or describe the one called NAME, with its options."""
    if name is None:
        list_plugins("model", as_json)
        return
    from paddlecnn.graph.declarations import model_info
    from paddlecnn.graph.ops import format_shape

    plugin = finder.find("model", name)
    info = model_info(plugin.load())
    recipe = info.tutorial
    facts = {
        "input": format_shape(info.input),
        "default_data": info.data,
        "tutorial_recipe": recipe
        and f"{recipe.optimizer} {recipe.lr:g}, batch {recipe.batch_size}, {recipe.epochs} epochs",
        "pretrained_weights": info.pretrained and str(info.pretrained.repository),
        "built_on": "paddle.nn.Layer" if info.layer else "the builder",
    }
    describe_plugin(plugin, facts, as_json)
