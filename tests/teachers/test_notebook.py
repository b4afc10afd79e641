import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest
from browsers import get_text, press_key, requires_browser
from labellers import wait_for
from nbclient import NotebookClient
from toys import ROOT

pytestmark = requires_browser
QUICK_SETTINGS = "labels=3, pool=200, validation=64, evaluations=1, pretrain={'fit': {'steps': 5}}"


@pytest.fixture
def notebook_origin(tmp_path):
    """Serve ``tmp_path`` from another site than the labelling page, as Jupyter does."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def test_example_notebook_is_labelled_inline_while_it_trains(browser, notebook_origin, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "labelling.ipynb", as_version=4)
    _, settings_cell, training_cell = notebook.cells
    settings_cell.source = settings_cell.source.replace("labels=60", QUICK_SETTINGS)
    client = NotebookClient(notebook, timeout=180, resources={"metadata": {"path": tmp_path}})

    def find_html_output():
        if execution.done():
            execution.result()
        outputs = [output.get("data", {}).get("text/html") for output in training_cell.outputs]
        return next(filter(None, outputs), None)

    def label_until_done():
        press_key(browser, "b")
        return get_text(browser, "question") == "Done. Thank you!"

    with ThreadPoolExecutor(1) as executor:
        execution = executor.submit(client.execute)
        (tmp_path / "index.html").write_text(wait_for(find_html_output, seconds=180))
        browser.get(notebook_origin)
        browser.switch_to.frame(0)
        browser.find_element("id", "question").click()
        wait_for(label_until_done, seconds=180)
        execution.result()
    (metrics_file,) = tmp_path.glob("runs/*/metrics.json")
    assert json.loads(metrics_file.read_text())["teacher"]["given"] == 2  # too few for a test
