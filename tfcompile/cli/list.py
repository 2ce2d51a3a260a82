import inspect

from tfcompile.cli import options
from tfcompile.cli.output import say, say_json
from tfcompile.language.programs import names


def command(json: options.Json = False) -> None:
    """List the shipped programs, with their parameters."""
    programs = []
    for name in names():
        function = options.program(name)
        defaults = {p.name: p.default for p in inspect.signature(function).parameters.values() if p.name != "data"}
        programs.append((name, (inspect.getdoc(function) or "").partition("\n")[0], defaults))
    if json:
        say_json([{"name": name, "summary": summary, "parameters": defaults} for name, summary, defaults in programs])
        return
    for name, summary, defaults in programs:
        say(f"{name}({', '.join(f'{key}={value}' for key, value in defaults.items())})", f"    {summary}")
