"""The entry point: progress and warnings on stderr, and every error as one line."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from networkvi.cli._options import parse

_RESUMES = "The same command goes on from the last finished epoch."
_TERMINATED = 128 + signal.SIGTERM


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default those of the process, and give its exit status."""
    options = parse(arguments)
    try:
        with _messages() as warned, _ending_on_sigterm():
            from networkvi.cli._output import check_paths

            check_paths(options)
            # Only now, because it takes seconds to import torch.
            from networkvi.cli._run import run

            run(options, warned)
    except KeyboardInterrupt:
        _say("interrupted", _RESUMES)
        return 130
    except SystemExit as stop:
        if stop.code != _TERMINATED:
            raise
        _say("terminated", _RESUMES)
        return _TERMINATED
    except Exception as error:
        if options.debug:
            raise
        is_ours = isinstance(error, ValueError | OSError | MemoryError | FloatingPointError) and str(error)
        message = error if is_ours else f"{type(error).__name__}: {error} (--debug shows where)"
        flags = [f"On the command line, {flag}."] if (flag := getattr(error, "flag", "")) else []
        _say("error", message, *getattr(error, "__notes__", ()), *flags)
        return 1
    return 0


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM, so that no scratch file or worker is left."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []

    def end(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(_TERMINATED)

    before = signal.signal(signal.SIGTERM, end)
    try:
        yield
    except Exception:
        if received:  # Compiled code may turn the exit into an error of its own.
            raise SystemExit(_TERMINATED) from None
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _say(kind: str, *parts: object) -> None:
    text = " ".join(" ".join(map(str, parts)).split())
    print(f"networkvi: {kind}: {text}", file=sys.stderr)


@contextmanager
def _messages() -> Iterator[list[str]]:
    """Show each message once. Gives the list of warnings, which grows as the run goes."""
    warned: list[str] = []
    logger, handler, said = logging.getLogger("networkvi"), logging.StreamHandler(), set[str]()
    level, propagate = logger.level, logger.propagate

    def is_new(message: object) -> bool:
        before = len(said)
        said.add(str(message))
        return len(said) > before

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        # Libraries' notices to programmers are of no use to someone who runs a command.
        is_notice = issubclass(category, FutureWarning | DeprecationWarning | ResourceWarning)
        if not is_notice and is_new(message):
            warned.append(" ".join(str(message).split()))
            _say("warning", message)

    handler.addFilter(lambda record: is_new(record.getMessage()))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            # Neither PYTHONWARNINGS nor an earlier run in this process may keep one out of the results.
            warnings.simplefilter("always", UserWarning)
            warnings.filterwarnings("ignore", "Variable names are not unique|var_names are not unique")
            warnings.filterwarnings("ignore", "Cannot join columns with the same name|Duplicated var_names")
            yield warned
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
