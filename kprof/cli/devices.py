"""`kprof devices`."""

import click

from kprof.trace import text


@click.command()
@click.argument("name", required=False)
def devices(name: str | None) -> None:
    """List the devices, or print one as TOML to edit."""
    from kprof.engine.sim.device import bundled_names, device_text, load_device

    if name is not None:
        load_device(name)
        click.echo(device_text(name), nl=False)
        return
    for known in bundled_names():
        device = load_device(known)
        memory = text.size(device.hbm.capacity * device.chips * device.cubes)
        size = "" if device.measured else f"{text.counted(device.pe_count, 'PE'):>8}  {memory:>9}"
        click.echo(f"{known:<10} {size:>19}  {device.description}")
