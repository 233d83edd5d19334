"""The tarball, judged by Galaxy's own tools. ansible-lint runs in tests/run."""

import json
import os
import subprocess
import tarfile

import pytest
from lab.collection import CHECKOUT
from lab.pythons import NODE_PYTHON, environment, python

# The others download their requirements.
OFFLINE_SANITY = """
action-plugin-docs compile empty-init ignores line-endings no-assert no-get-exception no-illegal-filenames
no-smart-quotes replace-urlopen shebang symlinks use-argspec-type-path use-compat-six
""".split()  # noqa: SIM905
SHIPPED = {"changelogs", "docs", "examples", "meta", "playbooks", "plugins", "roles", "schemas"}


@pytest.fixture(scope="session")
def installed(tarball):
    """ansible-test wants a real directory of this name."""
    directory = tarball.parents[1] / "installed/ansible_collections/apiwire/k8s"
    directory.mkdir(parents=True)
    subprocess.run(["tar", "-xzf", tarball, "-C", directory], check=True)
    return directory


def check(installed, program, *arguments, cwd=None, **variables):
    programs = environment("checks")
    variables.update(
        # ansible-test tries every Python on PATH, and stops at a pyenv shim for one that is not selected.
        PATH=f"{programs}:{python(NODE_PYTHON).parent}:{os.defpath}",
        ANSIBLE_COLLECTIONS_PATH=str(installed.parents[2]),
        ANSIBLE_HOME=str(installed.parents[2] / "home"),
    )
    done = subprocess.run(
        [programs / program, *arguments],
        cwd=cwd or installed,
        env={**os.environ, **variables},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_tarball_holds_the_product_and_no_lab_cache_or_test_data(tarball):
    with tarfile.open(tarball) as archive:
        names = [member.name for member in archive if member.isfile()]
    assert {name.partition("/")[0] for name in names if "/" in name} == SHIPPED
    at_top = {name for name in names if "/" not in name}
    assert at_top == {"CHANGELOG.md", "CONTRIBUTING.md", "FILES.json", "LICENSE", "MANIFEST.json", "README.md"}
    assert [name for name in names if "apiwire-report" in name or "/." in name or name.endswith(".pyc")] == []
    product = (path for top in ("plugins", "roles", "playbooks") for path in (CHECKOUT / top).rglob("*"))
    wanted = {str(path.relative_to(CHECKOUT)) for path in product if path.is_file() and path.suffix != ".pyc"}
    assert wanted <= set(names)


@pytest.mark.long
def test_galaxy_imports_it(installed, tarball, tmp_path):
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nRUN_ANSIBLE_LINT = False\n")
    settings = {"GALAXY_IMPORTER_CONFIG": str(tmp_path / "importer.cfg")}
    output = check(installed, "python", "-m", "galaxy_importer.main", tarball, cwd=tmp_path, **settings)
    assert [line for line in output.splitlines() if line.startswith(("WARNING", "ERROR"))] == []
    contents = json.loads((tmp_path / "importer_result.json").read_text())["contents"]
    assert {("module", "endpoint_probe"), ("role", "repair")} <= {
        (one["content_type"], one["name"]) for one in contents
    }


@pytest.mark.long
def test_the_documentation_passes_antsibull(installed):
    check(installed, "antsibull-docs", "lint-collection-docs", "--plugin-docs", "--skip-rstcheck", ".")


@pytest.mark.long
def test_the_changelog_is_sound(installed, source):
    check(installed, "antsibull-changelog", "lint", cwd=source)
    check(installed, "antsibull-changelog", "lint-changelog-yaml", "--strict", "changelogs/changelog.yaml")


@pytest.mark.long
def test_an_execution_environment_gets_the_controllers_packages(installed):
    output = check(installed, "ansible-builder", "introspect", installed.parents[2])
    assert all(package in output for package in ("cryptography", "jmespath"))


@pytest.mark.long
def test_the_sanity_tests_that_run_offline(installed):
    tests = [f"--test={name}" for name in OFFLINE_SANITY]
    output = check(installed, "ansible-test", "sanity", "--local", "--color=no", *tests)
    assert f'Running sanity test "compile" on Python {NODE_PYTHON}' in output
