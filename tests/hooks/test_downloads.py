"""A library's one-time download is no step, whichever side has the cache; and an installed agent's files."""

import hashlib
import shutil
import textwrap
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution

import pytest
from support.agents import ASK


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_): ...

    def end_headers(self):  # what huggingface_hub asks of its server
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        super().end_headers()


@pytest.fixture
def served(project, tmp_path):
    """A folder that is served at FILES_URL."""
    (folder := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    project.env["FILES_URL"] = f"http://127.0.0.1:{server.server_port}"
    yield folder
    server.shutdown()
    server.server_close()


def replays_whichever_side_has_the_cache(project, cache, source):
    project.write("agent.py", ASK, source)
    runs = [project.record("agent.py") for _ in range(2)]
    for run in runs:
        assert [step["kind"] for step in run["steps"] if step["kind"] != "tool"] == ["model"]
        assert run["gaps"] == []
    project.reproduces(runs[0])
    shutil.rmtree(cache)
    project.reproduces(runs[1])
    assert not cache.exists()


def test_tiktoken(project, served, tmp_path):
    (served / "vocabulary").write_bytes(b"".join(b"YWJj %d\n" % rank for rank in range(130_000)))
    project.env["TIKTOKEN_CACHE_DIR"] = str(tmp_path / "cache")
    source = """
        import zlib
        from tiktoken.load import read_file_cached
        from otel_agent_replay import tool

        def load(name):
            return zlib.crc32(read_file_cached(f"{os.environ['FILES_URL']}/{name}"))

        tool(load)("vocabulary")  # a replay does not run this, and needs the download later
        try:
            load("missing")
        except OSError as error:
            tell(load("vocabulary"), load("vocabulary"), type(error), str(error))
    """
    replays_whichever_side_has_the_cache(project, tmp_path / "cache", source)


def test_huggingface_hub(project, served, tmp_path):
    (folder := served / "team/model/resolve/main").mkdir(parents=True)
    (folder / "config.json").write_text('{"layers": 2}')
    project.env |= {"HF_HOME": str(tmp_path / "cache"), "HF_ENDPOINT": project.env["FILES_URL"]}
    project.env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    source = """
        import io
        from huggingface_hub import hf_hub_download
        path = hf_hub_download("team/model", "config.json")
        tell(os.path.basename(path), io.FileIO(path).read())  # as native code would read it
    """
    replays_whichever_side_has_the_cache(project, tmp_path / "cache", source)


@pytest.mark.thorough
def test_nltk(project, tmp_path):
    pytest.importorskip("nltk")
    (folder := tmp_path / "cache/corpora/stopwords").mkdir(parents=True, mode=0o700)
    (folder / "english").write_text("a\nthe\n")
    with zipfile.ZipFile(folder.parent / "names.zip", "w") as archive:
        archive.writestr("names/", "")
        archive.writestr("names/first.txt", "Ada\n")
    project.env["NLTK_DATA"] = str(tmp_path / "cache")
    source = """
        import nltk
        from nltk.corpus import names, stopwords
        has_downloaded = nltk.downloader.Downloader("file:///nowhere.xml").download("punkt", quiet=True)
        tell(stopwords.words("english"), names.words(), has_downloaded)
    """
    replays_whichever_side_has_the_cache(project, tmp_path / "cache", source)


@pytest.mark.thorough
def test_litellms_price_map(project, served):
    bundled = distribution("litellm")
    text = bundled.locate_file("litellm/model_prices_and_context_window_backup.json").read_text()
    row = '{"brand-new": {"litellm_provider": "openai", "mode": "chat", "max_tokens": 77},'
    (served / "prices.json").write_text(text.replace("{", row, 1))
    project.env["LITELLM_MODEL_COST_MAP_URL"] = project.env["FILES_URL"] + "/prices.json"
    project.env["LITELLM_LOCAL_MODEL_COST_MAP"] = ""
    source = """
        import litellm, threading
        for thread in threading.enumerate():
            if "cost-map" in thread.name:
                thread.join()
        tell(litellm.model_cost["brand-new"]["max_tokens"])
    """
    project.round_trip(ASK, source)


CODER = """
import pathlib, webbrowser
webbrowser.register("none", None, webbrowser.GenericBrowser("true"), preferred=True)
if not (seen := pathlib.Path.home() / ".coder").exists():
    tell("welcome", webbrowser.open("about:blank"))
    seen.write_text("")
    os.mkdir(".index")
file = pathlib.Path("module.py")
file.write_text(repr(ask(file.read_text() + str(sorted(os.listdir())))))
"""


def install(project, tmp_path, source):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "coder.py").write_text(source)
    project.env["PYTHONPATH"] = str(folder)


def test_an_installed_agent_gets_its_files_back(project, tmp_path):
    install(project, tmp_path, textwrap.dedent(ASK) + CODER)
    project.write("module.py", "x = 1\n")
    project.reproduces(project.record("--", "python", "-m", "coder"))


def test_source_that_a_library_runs_is_code_and_not_data(project, tmp_path):
    install(project, tmp_path, "exec(compile(open('module.py').read(), 'module.py', 'exec'))")
    project.write("module.py", ASK, "tell('one')")
    run = project.record("--", "python", "-m", "coder")
    project.edit("module.py", "'one'", "'two'")
    project.diverges(run)
