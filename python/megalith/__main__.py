"""The `megalith` command. The program replaces Python, and so gets the signals itself."""

import os
import signal
import sys
from typing import NoReturn

from ._engine import PROGRAM, program_environment


def main() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would pass on.
    os.execve(PROGRAM, [str(PROGRAM), *sys.argv[1:]], program_environment())


if __name__ == "__main__":
    main()
