"""A teacher whose labels come from humans, through a web page."""

import socket
import threading
from html import escape
from pathlib import Path

from tensordict import TensorDictBase

from prefworld.modules.extras import import_extra
from prefworld.teachers.web.page_state import PageState
from prefworld.teachers.web.queued_teacher import QueuedTeacher
from prefworld.teachers.web.result_page import RESULT_FILE, write_result_page
from prefworld.teachers.web.views import View


class HumanTeacher(QueuedTeacher):
    """Serves a labelling page and prints its URL. Requires the ``web`` extra.

    A teacher reopened on the same ``output_directory`` delivers the stored labels first. It never
    shows a pair twice: a duplicate query gets its stored label. In Jupyter, ``display(teacher)``
    shows the page inline. The run's final message is also written to ``result.html``.

    Args:
        output_directory: the directory of ``answers.sqlite``, which stores queries and labels.
        view: renders each pair, such as :class:`Outcomes` or :class:`Clips`.
        description: a description of the task, shown on the page.
        budget: the maximum number of labels, or ``None`` for no limit.
        overlap: the fraction of pairs that a second labeller also gets, to measure agreement. Those
            labels are reserved in ``budget``, count against it, and are not used for training.
        host: the interface to listen on. The default accepts only local connections.
        port: the port to listen on. 0 reuses the stored port if it is free, or else any free port.
    """

    is_person = True

    def __init__(
        self,
        output_directory: str | Path,
        view: View,
        *,
        description: str = "",
        budget: int | None = None,
        overlap: float = 0.0,
        host: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        uvicorn = import_extra("uvicorn", "web")
        make_app = import_extra("prefworld.teachers.web.server", "web").make_app
        super().__init__(output_directory, view, budget=budget, overlap=overlap)
        database = self.query_queue.database
        token, last_port = database.get_token_and_port()
        try:  # reusing the port keeps open pages connected
            listener = socket.create_server((host, port or last_port))
        except OSError:
            listener = socket.create_server((host, port))
        port = listener.getsockname()[1]
        database.set_port(port)
        self.address = f"http://{host}:{port}/?token={token}"

        self._result_path = Path(output_directory) / RESULT_FILE
        self._page_state = PageState(self.query_queue)
        app = make_app(self._page_state, token, str(description))
        config = uvicorn.Config(
            app, log_config=None, log_level="error", timeout_graceful_shutdown=2
        )
        self._server = uvicorn.Server(config)
        self._server_thread = threading.Thread(
            target=self._server.run, args=([listener],), daemon=True
        )
        self._server_thread.start()
        self._render_thread.start()
        print(f"Label at {self.address}", flush=True)

    def _repr_html_(self) -> str:
        """Embed the page in a notebook, through IPython's display protocol."""
        return (
            f'<iframe src="{escape(self.address)}" title="prefworld labelling" '
            'style="width: 100%; height: 680px; border: 0"></iframe>'
        )

    def show(self, episode: TensorDictBase) -> None:
        self.query_queue.render_worker.submit_episode(episode.cpu())

    def announce(
        self,
        text: str,
        *,
        may_finish: bool = False,
        ended: bool = False,
        seconds: float | None = None,
    ) -> None:
        if ended:
            self._page_state.wait_for_episode()
            episode = self.query_queue.render_worker.rendered_episode
            write_result_page(self._result_path, text, self.summary()["given"], episode)
        self._page_state.set_status(text, may_finish=may_finish, ended=ended, seconds=seconds)

    def report_progress(self, text: str) -> None:
        self._page_state.progress_text = text

    def settle(self) -> bool:
        return self._page_state.finalize_labels()

    def close(self) -> None:
        if self._server.should_exit:
            return
        if self._page_state.ended:
            self._page_state.wait_for_final_polls()
        self.query_queue.close()
        self._server.should_exit = True
        self._server_thread.join()
        if self._page_state.ended and self.finished:  # a later run may spend the rest of the budget
            with self.query_queue.condition:
                self.query_queue.database.resume_training()
        super().close()
