"""The `anyboost` command. Each command imports what it needs when it runs, so `--help` is quick."""

import errno
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import typer

from anyboost.cli.commands import (
    evaluate,
    export,
    forecast,
    predict,
    rating_table,
    report,
    scorecard,
    train,
    warmup,
)
from anyboost.cli.flags import flag_advice, switch, with_flag_groups
from anyboost.cli.messages import note, say, warn
from anyboost.utils.version import VERSION

_app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in train, predict, forecast, evaluate, report, rating_table, scorecard, export, warmup:
    _app.command()(with_flag_groups(_command))


@_app.callback(invoke_without_command=True)
def _anyboost(version: bool = switch("Print the version.", "--version")) -> None:
    """Gradient boosting on a table in a file."""
    if version:
        say(f"anyboost {VERSION}")
        raise typer.Exit


class _WithoutPandas:
    """Hides pandas. Arrow imports it if it can, which takes longer than most predictions."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command does without pandas", name=name)


def _unwind_on_signals() -> None:
    """End as on Ctrl-C, which deletes any half-written file. `nohup` keeps its effect."""
    for name in "SIGTERM", "SIGHUP":
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if arguments is None:  # the process is the command's own
        arguments = sys.argv[1:]
        _unwind_on_signals()
        if arguments[:1] == ["predict"]:
            sys.meta_path.insert(0, _WithoutPandas())
    arguments = list(arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            command = typer.main.get_command(_app)
            return int(command.main(arguments, "anyboost", standalone_mode=False) or 0)
    except (ValueError, TypeError, MemoryError, OSError, ImportError) as error:
        if os.environ.get("ANYBOOST_TRACEBACK"):
            raise
        message, status = _explanation(error), 1
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        # Typer's usage errors have no public class.
        if not hasattr(error, "format_message"):
            raise
        option, similar = getattr(error, "option_name", ""), getattr(error, "possibilities", None)
        advice = flag_advice(option, similar or ()) if arguments[0] == "train" else None
        message, status = advice or error.format_message(), 2
    note("error: " + " ".join(line.strip() for line in message.splitlines()))
    return status


def _explanation(error: Exception) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return "out of memory; use fewer rows or columns, or a larger machine"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
