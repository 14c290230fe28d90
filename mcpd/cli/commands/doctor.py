"""`doctor`: prints what the checks in `mcpd.cli.doctor` find."""

from mcpd.cli import output
from mcpd.cli.options import TIMEOUT, Arguments, Command
from mcpd.wire.errors import EXIT_ERROR


def doctor(arguments: Arguments) -> int:
    from mcpd.cli.doctor import examine

    faults = 0
    for subject, text, cure, advice in examine():
        if cure:
            faults += 1
            lines = f"FAULT  {subject}: {text}\n       fix: {cure}"
        elif advice:
            lines = f"hint   {subject}: {text}\n       try: {advice}"
        else:
            lines = f"ok     {subject}: {text}"
        output.line_if_read(output.visible(lines))
    output.note(f"{faults or 'no'} fault{'s' * (faults != 1)} found")
    return EXIT_ERROR if faults else 0


COMMANDS = {
    "doctor": Command(
        doctor,
        "",
        "find faults in the set-up, and say how to mend them",
        "mcpd doctor",
        (TIMEOUT,),
        "It checks the config, permissions, the service, the hosts and each server, and starts\n"
        "nothing. Exit 1 if there is a fault; a hint is none.",
    )
}
