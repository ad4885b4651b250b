"""The JavaScript host, in Node.js and in Chromium. `make node_modules` installs its libraries."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# The body of an async function, given `readFile`.
CHECK_VECTORS = """
    const { loadDetector } = await import("./bundle/host.mjs");
    const { checkVectors } = await import("./bundle/check_vectors.mjs");
    const vectors = JSON.parse(new TextDecoder().decode(await readFile("test_vectors.json")));
    return checkVectors(await loadDetector(readFile), vectors);
"""


@pytest.fixture
def create_app(tmp_path):
    """Return a function that lays a bundle out as an app does, next to the host's libraries."""

    def copy_bundle(bundle):
        shutil.copytree(bundle, tmp_path / "bundle")
        shutil.copy(Path(__file__).with_name("page.html"), tmp_path)
        (tmp_path / "node_modules").symlink_to(Path(__file__).parents[3] / "node_modules")
        return tmp_path

    return copy_bundle


def run_in_node(app, body):
    script = f"""
        import fs from "node:fs/promises";
        const readFile = (name) => fs.readFile(`bundle/${{name}}`);
        const result = await (async () => {{ {body} }})().catch(String);
        process.stdout.write(JSON.stringify(result), () => process.exit());
    """
    (app / "main.mjs").write_text(script)
    # Optimizing the WebAssembly would take longer than these short runs.
    return json.loads(subprocess.check_output(["node", "--liftoff-only", "main.mjs"], cwd=app, timeout=300))


def build_passing_result(bundle):
    conversations = json.loads((bundle / "test_vectors.json").read_bytes())["conversations"]
    return {"eventCount": sum(map(len, conversations)), "failures": []}


def test_host_in_node_reproduces_test_vectors(model_bundle, create_app):
    assert run_in_node(create_app(model_bundle), CHECK_VECTORS) == build_passing_result(model_bundle)


@pytest.mark.browser
@pytest.mark.parametrize("fixture_name", ["bundle", "model_bundle"])
def test_host_in_chromium_reproduces_test_vectors(
    request, fixture_name, create_app, get_browser, serve_directory
):
    bundle, driver = request.getfixturevalue(fixture_name), get_browser(0)
    driver.get(serve_directory(create_app(bundle)) + "page.html")
    driver.set_script_timeout(300)
    read_file = "const readFile = async (name) => (await fetch(`bundle/${name}`)).bytes();"
    result = driver.execute_script(f"{read_file} return (async () => {{ {CHECK_VECTORS} }})();")
    driver.get("about:blank")
    assert result == build_passing_result(bundle)


def test_check_vectors_with_wrong_expected_warning_reports_it(bundle, create_app):
    body = CHECK_VECTORS.replace(
        "return ",
        "vectors.conversations.length = 1; vectors.conversations[0][0].outputs.warning = true; return ",
    )
    assert run_in_node(create_app(bundle), body)["failures"] == [
        "Conversation 0, step 0: warning is 0, not true."
    ]


def test_host_with_modified_tokenizer_refuses_to_load(bundle, create_app):
    app = create_app(bundle)
    with (app / "bundle/tokenizer.json").open("a") as file:
        file.write(" ")
    assert run_in_node(app, CHECK_VECTORS) == "Error: tokenizer.json differs from its checksum."
