"""What a run did to files is kept by its effect, and its digests depend on no secret."""

import pytest

from otel_agent_replay.hooks import written_files
from otel_agent_replay.hooks.written_files import Mask, WrittenFiles
from otel_agent_replay.redact import Redactor


class Run:
    def __init__(self, folder, secret="sk-live-7Hq2LmZx9Pw4"):
        folder.mkdir(exist_ok=True)
        self.folder, self.files, redactor = folder, WrittenFiles(), Redactor()
        redactor.learn_environment({"SHOP_API_KEY": secret})
        self.mask = Mask(redactor.data, str(folder), [str(folder)])

    def write(self, name, text, mode="w"):
        with open(self.folder / name, mode) as file:
            self.files.opened(file.name, offset=file.tell() if mode == "a" else None, handle=file, tool=None)
            file.write(text)
        return self

    def summary(self):
        return self.files.summary(self.mask, with_text=False)


def test_a_digest_is_the_same_for_another_secret_a_placeholder_and_another_folder(tmp_path):
    summaries = [
        Run(tmp_path / name, secret).write("out", f"{secret} in {tmp_path / name}/data").summary()
        for name, secret in [("a", "sk-live-7Hq2LmZx9Pw4"), ("bb", "hunter2hunter2"), ("c", "__REDACTED_3__")]
    ]
    assert summaries[0] == summaries[1] == summaries[2] and summaries[0][0]["size"] == len(
        "<secret> in <folder>/data"
    )


def test_what_others_append_between_two_steps_is_left_out(tmp_path):
    shared = Run(tmp_path / "a").write("log", "one\ntw", "a")
    shared.files.read_closed(shared.mask, only_cheap=True)
    Run(tmp_path / "a").write("log", "another request\n", "a")
    assert (
        shared.write("log", "o\n", "a").summary()
        == Run(tmp_path / "b").write("log", "one\ntwo\n", "a").summary()
    )


@pytest.mark.parametrize(("mode", "verbs"), [("w", []), ("a", ["delete"])])
def test_only_a_file_that_the_run_made_is_temporary(tmp_path, mode, verbs):
    (tmp_path / "file").write_text("earlier")
    run = Run(tmp_path).write("file", "more", mode)
    run.files.deleted(str(tmp_path / "file"), root=str(tmp_path), tool=None)
    assert [each["verb"] for each in run.summary()] == verbs


def test_what_is_past_a_limit_is_listed_without_a_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(written_files, "DIGESTED_BYTES", 4)
    monkeypatch.setattr(written_files, "WRITTEN_FILES", 2)
    found = Run(tmp_path).write("a", "123").write("b", "123").write("c", "").summary()
    assert [(each["path"], "digest" in each) for each in found] == [("a", True), ("b", False), ("*", False)]
