"""Calls an instrumented extension once, then in three forked workers that leave by os._exit."""

import ctypes
import os
import sys


def main(path: str) -> None:
    extension = ctypes.CDLL(path)
    extension.plugin_work()
    for times in (10, 20, 30):
        if os.fork() == 0:
            for _ in range(times):
                extension.plugin_work()
            os._exit(0)
        os.wait()


main(sys.argv[1])
