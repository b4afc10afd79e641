import re
import runpy

import pytest
from toys import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    """A page's blocks run in order, as one script, beside finished runs of both kinds."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name, method in (("car", "renew"), ("reach", "ubp2")):
        (tmp_path / "runs" / name).symlink_to(ROOT / "tests" / "formats" / "v1" / method)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "manual"})


@each_page
def test_relative_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_api_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["build_page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == built, "run python docs/build_api.py"
