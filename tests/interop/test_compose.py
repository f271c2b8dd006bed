"""The Compose file, run as local processes, and the image's list of programs."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.process import binary, environment, serving

ROOT = Path(__file__).parents[2]


@pytest.fixture
def services(tmp_path):
    """Helm reads the YAML. Host names become loopback, and volumes folders."""
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: compose, version: 0.0.0}")
    (tmp_path / "templates/all.yaml").write_text("{{ toJson .Values.services }}")
    command = ["helm", "template", tmp_path, "-f", ROOT / "deploy/compose.yaml"]
    text = subprocess.run(command, env=environment(), text=True, capture_output=True, check=True).stdout
    text = re.sub(r"//(nats|jaeger):", "//127.0.0.1:", text[text.index("{") :])
    return json.loads(re.sub(r'"(/var/lib/lazuli|/data)', f'"{tmp_path}', text))


def test_the_compose_file_brings_the_example_to_ready(services, tmp_path):
    cli, _ = services.pop("cli"), services.pop("jaeger")
    with ExitStack() as running:
        nats = ["nats-server", "--addr", "127.0.0.1", *services.pop("nats")["command"]]
        running.enter_context(serving(nats, {}, tmp_path / "nats.log", "(Server is ready)"))
        for name in sorted(services, key=lambda name: name != "simulator"):
            (program,), settings = services[name]["command"], services[name]["environment"]
            up = "(listening on|is active).*"
            running.enter_context(serving([binary(program)], settings, tmp_path / f"{name}.log", up))
        apply = [binary(*cli["entrypoint"]), "apply", "-f", "-", "--wait", "--timeout", "60s"]
        shop = (ROOT / "examples/shop.yaml").read_text()
        subprocess.run(apply, input=shop, env=environment(**cli["environment"]), text=True, check=True)


def test_the_image_has_every_program():
    copied = re.search(r"&& cp (.*?) /out/", (ROOT / "deploy/Dockerfile").read_text(), re.DOTALL)[1]
    programs = {f"lazuli-{folder.name}".removesuffix("-cli") for folder in (ROOT / "services").iterdir()}
    assert set(copied.split()) - {"\\"} == programs
    assert all(Path(binary(program)).exists() for program in programs)
