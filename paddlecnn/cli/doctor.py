"""`paddlecnn doctor`."""

import click

from paddlecnn.cli.console import say


@click.command("doctor")
@click.pass_context
def command(context: click.Context) -> None:
    """Test the install with a short training on each place, and say how to fix any fault."""
    from paddlecnn.backend.runtime.installation import inspect
    from paddlecnn.doctor import examine

    remedies = []
    for finding in examine(inspect()):
        say(f"{finding.topic:<16}{'FAULT: ' if finding.remedy else ''}{finding.text}")
        remedies += [finding.remedy] if finding.remedy else []
    say()
    say("\n\n".join(dict.fromkeys(remedies)) or "No faults.")
    context.exit(1 if remedies else 0)
