"""Gathers the examples of a release's docs: `python -m released.examples COMMIT > released/examples.md`."""

import re
import subprocess
import sys


def git(*args):
    return subprocess.run(["git", *args], capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    commit = sys.argv[1]
    print(f"The examples in the docs of release {commit}, gathered by `examples.py`. Never edit them.")
    for page in git("ls-tree", "-r", "--name-only", "--full-tree", commit).split():
        if re.fullmatch(r"README\.md|docs/.*\.md|crates/[^/]*/README\.md", page):
            for block in re.findall(r"^```(?:sh|python|rust)\n.*?^```", git("show", f"{commit}:{page}"), re.M | re.S):
                print(f"\nFrom `{page}`:\n\n{block}")
