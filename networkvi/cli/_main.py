"""The entry point: progress and warnings on stderr, and every error as one line."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from networkvi.cli._options import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default those of the process, and give its exit status."""
    options = parse(arguments)
    try:
        with _messages():
            from networkvi.cli._output import check_paths

            check_paths(options)
            # Only now, because it takes seconds to import torch.
            from networkvi.cli._run import run

            run(options)
    except KeyboardInterrupt:
        _say("interrupted", "The same command goes on from the last finished epoch.")
        return 130
    except Exception as error:
        if options.debug:
            raise
        is_ours = isinstance(error, ValueError | OSError | MemoryError | FloatingPointError) and str(error)
        message = error if is_ours else f"{type(error).__name__}: {error} (--debug shows where)"
        _say("error", message, *getattr(error, "__notes__", ()))
        return 1
    return 0


def _say(kind: str, *parts: object) -> None:
    text = " ".join(" ".join(map(str, parts)).split())
    print(f"networkvi: {kind}: {text}", file=sys.stderr)


@contextmanager
def _messages() -> Iterator[None]:
    logger, handler, said = logging.getLogger("networkvi"), logging.StreamHandler(), set[str]()
    level, propagate = logger.level, logger.propagate

    def is_new(message: object) -> bool:
        before = len(said)
        said.add(str(message))
        return len(said) > before

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        # Libraries' notices to programmers are of no use to someone who runs a command.
        if not issubclass(category, FutureWarning | DeprecationWarning) and is_new(message):
            _say("warning", message)

    handler.addFilter(lambda record: is_new(record.getMessage()))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            warnings.filterwarnings("ignore", "Variable names are not unique|var_names are not unique")
            warnings.filterwarnings("ignore", "Cannot join columns with the same name|Duplicated var_names")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
