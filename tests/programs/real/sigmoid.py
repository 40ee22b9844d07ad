"""Loads libsigmoid.so by a relative path, and runs its kernel from another folder."""

import ctypes
import os

library = ctypes.CDLL("./libsigmoid.so")
os.chdir("/")
print(library.saturated())
