"""A test run that computes, uses files, threads and subprocesses, and calls the library ./0.so."""

import ctypes
import hashlib
import json
import sqlite3
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class Suite(unittest.TestCase):
    def test_library(self) -> None:
        self.assertTrue(ctypes.CDLL("./0.so"))

    def test_json(self) -> None:
        for size in range(400):
            value = {str(key): list(range(key % 9)) for key in range(size)}
            self.assertEqual(json.loads(json.dumps(value)), value)

    def test_database(self) -> None:
        database = sqlite3.connect(":memory:")
        database.execute("create table numbers (number)")
        database.executemany("insert into numbers values (?)", zip(range(30000)))
        total = database.execute("select sum(number) from numbers").fetchone()
        self.assertEqual(total, (sum(range(30000)),))

    def test_files(self) -> None:
        for number in range(100):
            with tempfile.TemporaryDirectory(dir=".") as folder:
                file = Path(folder, "file")
                file.write_text(str(number))
                self.assertEqual(int(file.read_text()), number)

    def test_threads(self) -> None:
        def digest(size: int) -> str:
            return hashlib.sha256(bytes(size)).hexdigest()

        for _ in range(25):
            with ThreadPoolExecutor(4) as pool:
                digests = set(pool.map(digest, range(50000, 50008)))
            self.assertEqual(len(digests), 8)

    def test_subprocesses(self) -> None:
        for number in range(5):
            words = [sys.executable, "-S", "-c", f"print({number})"]
            self.assertEqual(int(subprocess.check_output(words)), number)


if __name__ == "__main__":
    unittest.main()
