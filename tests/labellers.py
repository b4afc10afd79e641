"""A scripted HTTP client of the labelling page, and a polling helper."""

import io
import time

import httpx
from PIL import Image


class Labeller:
    """Sends requests to ``url``, which includes the token, as the labeller ``name``."""

    def __init__(self, url, name="ada", session_id=None):
        base_url, self.token = url.split("?token=")
        self.client = httpx.Client(base_url=base_url, params={"token": self.token}, trust_env=False)
        self.name, self.session_id = name, session_id

    def post(self, path, **fields):
        body = {"labeller": self.name, "page": self.session_id, **fields}
        return self.client.post(path, json=body).raise_for_status().json()

    def next_pair(self):
        return wait_for(lambda: self.post("lease")["pairs"])[0]["id"]

    def answer(self, query_id, choice, **follow_up):
        return self.post("answer", id=query_id, choice=choice, seconds=1.5, **follow_up)

    def picture(self, query_id, name):
        response = self.client.get(f"pictures/{query_id}/{name}").raise_for_status()
        return Image.open(io.BytesIO(response.content))


def wait_for(condition, seconds=60):
    """Poll ``condition`` and return its first truthy result. Fail after ``seconds``."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {seconds} s"
        time.sleep(0.01)
    return result
