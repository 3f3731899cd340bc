"""The examples of the manual run, and so do those of the latest release's manual. The examples in Rust are doctests."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import s3
import yaml

from support import BINARY, ROOT, command, fragmented, fragments

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that needs a bucket or a checkout, or that shows output, is marked as `console`.
EXAMPLES = {
    example: f"{page.stem}-{number}"
    for page in [ROOT / "tests/released/examples.md", *PAGES]
    for number, example in enumerate(re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S))
}
LOCAL_RAY = 'import ray; ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")\n'


@pytest.mark.parametrize("language, code", EXAMPLES, ids=EXAMPLES.values())
def test_example_runs(language, code, tmp_path):
    for name in ("docs.lance", "lancedb/docs.lance"):
        fragmented(tmp_path / name, data_storage_version="2.0")
    program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(BINARY), os.environ["PATH"]])}
    code = LOCAL_RAY * ("lancepack.ray" in code) + code
    subprocess.run([*program, "-c", code], cwd=tmp_path, env=environment, check=True, timeout=120)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_service_and_the_cron_job_run(tmp_path):
    _, job = map(yaml.safe_load, blocks("docs/database.md", "yaml"))
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    service = re.search("ExecStart=(.*)", blocks("docs/database.md", "ini")[0].replace("\\\n", ""))[1]
    for name, (_, maintain, _, *options, _) in {"job": container["command"], "service": shlex.split(service)}.items():
        fragmented(tmp_path / name / "docs.lance")
        metrics = tmp_path / f"{name}.prom"
        with subprocess.Popen(
            [BINARY, maintain, tmp_path / name, *options, metrics], stdout=subprocess.PIPE
        ) as process:
            line = process.stdout.readline()
            process.kill()
        assert b"status=changed" in line and "lancepack_fragments{" in metrics.read_text()


def test_the_example_for_s3_runs():
    (example,) = blocks("docs/stores.md", "console")
    with s3.moto() as server:
        fragmented(uri := f"s3://{s3.BUCKET}/docs.lance", storage_options=server.options)
        example = example.replace("bucket", s3.BUCKET).replace("http://localhost:8333", server.options["aws_endpoint"])
        keys = {key.upper(): value for key, value in server.options.items() if "key" in key or "region" in key}
        command(*shlex.split(example)[1:], env=os.environ | keys)
        assert fragments(uri, storage_options=server.options) == 1


def test_the_readme_shows_what_optimize_prints(tmp_path):
    def words(text):
        return re.sub(r"/\S+|[\d.,]+( \w*B)?", "", text).split()

    fragmented(tmp_path / "docs.lance")
    typed, _, shown = blocks("README.md", "console")[0].partition("\n")
    assert words(command(*shlex.split(typed)[2:], cwd=tmp_path)) == words(shown)


def test_the_reference_has_every_option():
    reference = (ROOT / "docs/commands.md").read_text()
    for name in set(re.findall(r"^  ([a-z]+)  ", command("--help"), re.M)) - {"help"}:
        usage = subprocess.run([BINARY, name, "--help"], capture_output=True, text=True, check=True).stdout
        assert "Example" in usage
        assert [
            option for option in re.findall(r"^ +(?:-\w, )?(--(?!help)[a-z-]+)", usage, re.M) if option not in reference
        ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
