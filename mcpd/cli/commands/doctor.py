"""`doctor`."""

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command
from mcpd.wire.errors import EXIT_ERROR


def doctor(arguments: Arguments) -> int:
    from mcpd.cli.doctor import examine

    faults = 0
    for subject, text, cure in examine():
        output.line_if_read(output.visible(f"{'FAULT' if cure else 'ok':5}  {subject}: {text}"))
        if cure:
            output.line_if_read(output.visible(f"       fix: {cure}"))
            faults += 1
    output.note(f"{faults or 'no'} fault{'s' * (faults != 1)} found")
    return EXIT_ERROR if faults else 0


COMMANDS = {
    "doctor": Command(
        doctor,
        "",
        "find faults in the set-up, and say how to mend them",
        "mcpd doctor",
        (TIMEOUT,),
        "It checks the config, permissions, the service and each server, and starts nothing.\n"
        "Exit 1 if there is a fault.",
    )
}
