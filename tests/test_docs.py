"""The examples of the manual run. Those in Rust are doctests."""

import os
import re
import subprocess
import sys

import pytest

from support import BINARY, ROOT, command, fragmented

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs a bucket, a checkout or forever is marked as `console`.
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S))
]
LOCAL_RAY = 'import ray; ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")\n'


@pytest.mark.parametrize("language, code", EXAMPLES)
def test_example_runs(language, code, tmp_path):
    for name in ("docs.lance", "lancedb/docs.lance"):
        fragmented(tmp_path / name, data_storage_version="2.0")
    program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(BINARY), os.environ["PATH"]])}
    code = LOCAL_RAY * ("lancepack.ray" in code) + code
    subprocess.run([*program, "-c", code], cwd=tmp_path, env=environment, check=True, timeout=120)


def test_the_reference_has_every_option():
    reference = (ROOT / "docs/commands.md").read_text()
    for name in set(re.findall(r"^  ([a-z]+)  ", command("--help"), re.M)) - {"help"}:
        usage = subprocess.run([BINARY, name, "--help"], capture_output=True, text=True, check=True).stdout
        assert "Example" in usage
        assert [option for option in re.findall(r"^ +(--[a-z-]+)", usage, re.M) if option not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
