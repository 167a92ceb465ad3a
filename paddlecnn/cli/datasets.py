"""`paddlecnn datasets`: list the installed readers, or describe one."""

import click

from paddlecnn.cli import options
from paddlecnn.cli.catalogue import describe_plugin, list_plugins
from paddlecnn.registry import finder


@click.command()
@click.argument("name", required=False, shell_complete=options.complete_data)
@options.as_json
def command(name: str | None, as_json: bool) -> None:
    """List the installed readers, or describe the one called NAME, with its options."""
    if name is None:
        list_plugins("reader", as_json)
        return
    from paddlecnn.data.dataset import reader_info
    from paddlecnn.registry.datasets import needs_path, takes_path

    plugin = finder.find("reader", name)
    function = plugin.load()
    forms = {
        name: not needs_path(function),
        f"{name}:PATH": takes_path(function),
        "PATH": reader_info(function).recognises,
    }
    usage = " or ".join(f"--data {form}" for form, works in forms.items() if works)
    describe_plugin(plugin, {"use": usage}, as_json)
