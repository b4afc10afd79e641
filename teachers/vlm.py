"""A teacher whose labels come from a vision-language model."""

import os
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tensordict import TensorDictBase

from prefworld.modules.extras import import_extra
from prefworld.teachers.verdicts import FollowUp
from prefworld.teachers.vlm_prompts import Message, PromptBuilder, parse_cells, parse_choice
from prefworld.teachers.web.queued_teacher import QueuedTeacher
from prefworld.teachers.web.rendered_pairs import RenderedPair
from prefworld.teachers.web.responses import PageResponse
from prefworld.teachers.web.views import View

API_KEY_VARIABLE = "OPENAI_API_KEY"
PLACEHOLDER_API_KEY = "no-api-key"  # the client requires one, and a local server does not
MAX_UNREADABLE_REPLIES = 10  # in a row
CLOSE_TIMEOUT_SECONDS = 30.0  # for the replies that are already requested
MAX_QUOTED_LENGTH = 300  # characters of a reply or of a server's error


class VLMTeacher(QueuedTeacher):
    """Sends what the labelling page shows to an OpenAI-compatible chat endpoint.

    It requires the ``vlm`` extra, and reads any API key from ``OPENAI_API_KEY``. Labels are stored
    as :class:`HumanTeacher` stores them, so a reopened teacher requests none again. An unreadable
    reply is a skip. After ten in a row, or a request that fails after the client's retries,
    :meth:`collect` raises an error.

    Args:
        output_directory: the directory of ``answers.sqlite``, which stores queries and labels.
        view: renders each pair, such as :class:`Outcomes` or :class:`Clips`.
        base_url: the endpoint's URL, without ``/chat/completions``.
        model: the model's name at that endpoint. It is stored with each label.
        description: a description of the task, sent with each pair.
        budget: the maximum number of labels, or ``None`` for no limit.
        concurrency: the maximum number of simultaneous requests.
        max_tokens: the maximum length of a reply, or ``None`` for the endpoint's default.
    """

    def __init__(
        self,
        output_directory: str | Path,
        view: View,
        *,
        base_url: str,
        model: str,
        description: str = "",
        budget: int | None = None,
        concurrency: int = 4,
        max_tokens: int | None = None,
    ) -> None:
        _validate_settings(base_url, model, concurrency)
        self._openai = import_extra("openai", "vlm")
        api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or PLACEHOLDER_API_KEY
        self._client = self._openai.OpenAI(base_url=base_url, api_key=api_key)
        self._prompts = PromptBuilder(view, str(description))
        super().__init__(output_directory, view, budget=budget)
        self.model, self.max_tokens = str(model), max_tokens
        self._requested_ids: set[int] = set()
        self._unreadable_count = 0  # in a row
        self._error: Exception | None = None
        self._render_thread.start()
        for _ in range(concurrency):
            threading.Thread(target=self._label_queries, daemon=True).start()

    def collect(self, timeout: float = 0.0) -> list[TensorDictBase]:
        if self._error is not None:
            raise self._error
        return super().collect(timeout)

    def summary(self) -> dict[str, Any]:
        """Return the label count and the model's name."""
        return {"given": super().summary()["given"], "model": self.model}

    def close(self) -> None:
        queue = self.query_queue
        queue.close()
        with queue.condition:
            queue.condition.wait_for(lambda: not self._requested_ids, CLOSE_TIMEOUT_SECONDS)
        super().close()
        self._client.close()

    def _label_queries(self) -> None:
        """Label one query after another, until the teacher is closed or has an error."""
        queue = self.query_queue
        while claim := self._claim_query():
            query_id, pair, follow_up = claim
            try:
                start_time = time.monotonic()
                response, reply = self._request_label(pair, follow_up)
                seconds = time.monotonic() - start_time
                with queue.condition:
                    stored = response or PageResponse("skip")
                    queue.record_response(query_id, self.model, stored, seconds, is_model=True)
                    self._unreadable_count = 0 if response else self._unreadable_count + 1
                    if self._unreadable_count >= MAX_UNREADABLE_REPLIES:
                        raise ValueError(
                            f"{MAX_UNREADABLE_REPLIES} consecutive replies of vlm.model="
                            f"{self.model} named no choice; the last was {self._quote_text(reply)}"
                        )
            except Exception as error:  # collect raises it on the training thread
                self._error = self._error or error
            with queue.condition:
                self._requested_ids.remove(query_id)
                queue.condition.notify_all()

    def _claim_query(self) -> tuple[int, RenderedPair, FollowUp] | None:
        """Wait for a rendered query that no thread has requested. Return None to stop."""
        queue, worker = self.query_queue, self.query_queue.render_worker
        with queue.condition:
            while not worker.closed and self._error is None:
                for query_id in queue.database.find_unlabelled_ids():
                    if query_id in worker.cache and query_id not in self._requested_ids:
                        self._requested_ids.add(query_id)
                        return query_id, worker.cache[query_id], queue.get_follow_up(query_id)
                queue.condition.wait()
        return None

    def _request_label(
        self, pair: RenderedPair, follow_up: FollowUp
    ) -> tuple[PageResponse | None, str]:
        """Return the model's response, or None if that is unreadable, and its first reply."""
        messages = [self._prompts.make_question(pair)]
        reply = self._request_reply(messages)
        choice = parse_choice(reply, self._prompts.query_type)
        if choice != "neither" or follow_up == FollowUp.NONE:
            return None if choice is None else PageResponse(choice), reply

        follow_up_type = follow_up.name.lower()
        messages.append({"role": "assistant", "content": reply})
        messages.append(self._prompts.make_follow_up(pair, follow_up_type))
        second_reply = self._request_reply(messages)
        second_choice = parse_choice(second_reply, follow_up_type)
        if follow_up == FollowUp.CLOSER:
            return PageResponse(choice, closer=second_choice), reply
        cells = parse_cells(second_reply, pair.metadata["grid"])
        complete = second_choice == "all" if cells and second_choice else None
        return PageResponse(choice, cells=cells, complete=complete), reply

    def _request_reply(self, messages: list[Message]) -> str:
        """Return the text of the completion, which is empty if it has none."""
        try:
            completion = self._client.chat.completions.create(
                model=self.model,
                messages=messages,
                max_completion_tokens=self.max_tokens or self._openai.omit,
            )
        except self._openai.OpenAIError as error:
            raise ConnectionError(
                f"the request to vlm.base_url={self._client.base_url} failed: "
                f"{self._quote_text(str(error))}. The same command resumes."
            ) from None
        if not getattr(completion, "choices", None):  # a web page instead of JSON, for example
            raise ConnectionError(
                f"vlm.base_url={self._client.base_url} returned no chat completion: "
                f"{self._quote_text(str(completion))}"
            )
        return completion.choices[0].message.content or ""

    def _quote_text(self, text: str) -> str:
        """Shorten a server's ``text`` for an error message, without the API key."""
        return repr(text.replace(self._client.api_key, "<key>")[:MAX_QUOTED_LENGTH])


def _validate_settings(base_url: str, model: str, concurrency: int) -> None:
    if not base_url or not model:
        raise ValueError("teacher=vlm needs vlm.base_url and vlm.model, which have no default")
    url = urlsplit(str(base_url))
    if "@" in url.netloc or url.query:
        raise ValueError(
            f"vlm.base_url is stored with the run, so it may hold no password or query string: "
            f"put the key in {API_KEY_VARIABLE}"
        )
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError(f"vlm.base_url must start with http:// or https://, got {base_url!r}")
    if concurrency < 1:
        raise ValueError(f"vlm.concurrency must be at least 1, got {concurrency}")
