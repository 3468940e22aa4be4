"""Files as people really save them, damaged files, and files of earlier releases."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ROOT, error_of, json_lines, randomised, read_video, run, write_cfg, write_video
from scenes import detector_cfg, frame_at, write_scene

import darkrnn
from darkrnn.data.clips import load_clips, open_source
from darkrnn.data.description import read_description
from darkrnn.data.problems import Problems
from darkrnn.data.rows import read_numbers
from darkrnn.data.tables import read_table
from darkrnn.formats.importing import read_model
from darkrnn.loading import open_files
from darkrnn.tasks.selftest.cases import CASES
from darkrnn.training.checkpoint import read_progress

MODEL = "cfg/occlusion-lstm.cfg", "weights/occlusion-lstm.weights"
STORED = ROOT / "tests/stored/version-1"


def numbers_in(raw):
    Path("a.txt").write_bytes(raw)
    problems = Problems()
    rows = [values for _, values in read_numbers(Path("a.txt"), problems)]
    problems.settle()
    return rows


@pytest.mark.parametrize(
    "raw",
    [
        b"1,2.5,-3\r\n\r\n4, 5 ,6,,\r\n",
        b"\xef\xbb\xbfMy export\nframe;x;y\n1;2,5;-3\n;;\n4;5;6",
        "1\t2,5\t\u22123\n4\t5\t6\n".encode("utf-16"),
        b"# gr\xf6\xdfe\n1 2.5  -3 # first\n4 5 6 \n",
        b'"1","2,5","-3"\n#9,9,9\n4,5,6 # last\n',
    ],
)
def test_rows_of_numbers(raw):
    assert numbers_in(raw) == [[1, 2.5, -3], [4, 5, 6]]


@pytest.mark.parametrize("cell", [b"", b"#DIV/0!", b"nan"])
def test_a_lost_cell_never_shifts_the_columns(cell):
    with pytest.raises(darkrnn.DarkrnnError, match=r"a\.txt:2"):
        numbers_in(b"1,2,3,4,5\n1,2," + cell + b",4,5\n")


def test_an_id_may_begin_like_a_comment():
    Path("a.csv").write_text("# made today\nsequence,x\n#1,5\n#2,6\n")
    assert read_table(Path("a.csv"), {}, Problems(), 1).ids == ["#1", "#2"]


def test_frames_of_every_kind_in_any_folder():
    folder, image = Path("街 角"), frame_at(3)
    folder.mkdir()
    kinds = {
        "f1.JPG": image,
        "f2.png": image[..., 0],
        "f10.png": np.dstack([image, image[..., 0]]),
        "f3.png": image.astype(np.uint16) * 257,
    }
    for name, pixels in kinds.items():
        (folder / name).write_bytes(cv2.imencode(Path(name).suffix, pixels)[1].tobytes())
    for junk in ("Thumbs.db", "._f1.JPG"):
        (folder / junk).write_text("junk")
    frames = list(open_source(folder, Problems()).frames())
    assert [frame.path.name for frame in frames] == ["f1.JPG", "f2.png", "f3.png", "f10.png"]
    assert all(cv2.absdiff(frame.image, image).mean() < 2 for frame in frames)
    Path("list.txt").write_text("街 角\\F2.PNG\r\n")
    assert open_source("list.txt", Problems()).file_of(1) == folder / "f2.png"


def test_check_lists_every_problem():
    write_scene()
    for number in range(1, 9):
        Path(f"labels/f{number}.txt").write_text("0 30 20 12 12")
    Path("images/f12.png").write_text("not an image")
    Path("list.txt").write_text(Path("list.txt").read_text() + "images/f15.png\n")
    Path("a.yaml").write_text("{train: list.txt, valid: images}")
    listed = run("check", detector_cfg(), "--data", "a.yaml", code=1).stdout
    assert all(f"f{number}.txt:1: 30 20 12 12 are pixels" in listed for number in range(1, 9))
    for words in (
        "f12.png: this is not an image",
        "list.txt:21: f15.png is out of order",
        "20 validation frames are also trained on",
    ):
        assert words in listed
    assert "No errors, and 0 warnings" in run("check", "net.cfg", "--data", "data.yaml", "--preview", "a.png").stdout
    assert cv2.imread("a.png").shape == (2 * 26, 4 * 34, 3)


def test_a_run_of_the_first_release_goes_on():
    """The files in stored/ were written by that release, and must never be made again."""
    shutil.copytree(STORED, "old")
    run("train", "old/net.cfg", "--out", "old/run", "--resume")
    actual, expected = (
        darkrnn.load("old/net.cfg", path).parameters()
        for path in ("old/run/net_final.weights", "old/uninterrupted.weights")
    )
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)
    Path("a.csv").write_text("sequence,position\na,1\n")
    assert run("predict", "old/net.cfg", "old/run/net_last.weights", "a.csv", "--out", "-").stdout.startswith(
        "sequence,step,label\na,0,"
    )


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    arguments = ("train", detector_cfg("checkpoint_every=2"), "--data", write_scene(), "--out", "out")
    synced = os.fsync

    def failing(descriptor):
        if Path("out/net_last.weights").exists():
            raise OSError(28, "No space left on device")
        synced(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    assert "No space left" in error_of(*arguments)
    assert read_progress(Path("out/net.checkpoint.npz")).done == 2
    assert not list(Path("out").glob("*.part.*"))


def interrupted(arguments, ready, number):
    process = subprocess.Popen([sys.executable, "-m", "darkrnn", *map(str, arguments)], stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 100
    while not (ready.exists() and ready.stat().st_size) and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    process.send_signal(number)
    return process.wait(60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signalled_run_resumes_exactly(number):
    arguments = "train", detector_cfg("max_batches=150 checkpoint_every=7"), "--data", write_scene(), "--out"
    assert interrupted((*arguments, "cut"), Path("cut/net_last.weights"), number) in (128 + number, -number)
    run(*arguments, "cut", "--resume")
    run(*arguments, "whole")
    assert Path("cut/net_final.weights").read_bytes() == Path("whole/net_final.weights").read_bytes()


def test_an_interrupted_detect_leaves_a_playable_video_and_whole_lines():
    arguments = "detect", *MODEL, "occlusion:1-9000", "--json", "a.jsonl", "--out", "a.mp4"
    assert interrupted(arguments, Path("a.jsonl"), signal.SIGINT) == 130
    assert len(read_video("a.mp4")[0]) == len(json_lines("a.jsonl")) > 0


def test_odd_sizes_and_rates_keep_their_frames():
    write_video("a.avi", [np.zeros((33, 47, 3), np.uint8)] * 5, rate=119.88)
    run("detect", *MODEL, "a.avi", "--out", "b.mp4")
    frames, rate = read_video("b.mp4")
    assert (len(frames), rate) == (5, pytest.approx(119.88, abs=0.05))


def test_a_stream_from_a_url():
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            picture = cv2.imencode(".jpg", frame_at(1))[1].tobytes()
            with contextlib.suppress(OSError):
                while True:
                    self.wfile.write(
                        b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
                        % (len(picture), picture)
                    )
                    time.sleep(0.005)

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = run(
            "detect", *MODEL, f"http://127.0.0.1:{server.server_port}/", "--frames", "1-40", "--json", "a.jsonl"
        )
        server.shutdown()
    assert f"dropped {40 - len(json_lines('a.jsonl'))} stale frames of 40" in result.stderr


def mutated(raw, rng):
    words = [b"0", b"-1", b"99999999999", b"1e400", b"nan", b",", b"=", b"\n", b"[", b'"', b"\xff", b"", b"{}", b"null"]
    for _ in range(rng.integers(1, 4)):
        place = int(rng.integers(len(raw) + 1))
        raw = (
            raw[:place]
            + (words[rng.integers(len(words))] if rng.random() < 0.7 else rng.bytes(2))
            + raw[place + rng.integers(3) :]
        )
    return raw[: rng.integers(len(raw) + 1)] if rng.random() < 0.1 else raw


def read_clips(entry):
    Path("one.yaml").write_text(f"train: {entry}")
    description = read_description(Path("one.yaml"))
    load_clips(description, description.train, 1, problems := Problems())
    problems.settle()


READERS = {
    "a.cfg": lambda: open_files("a.cfg", None),
    "a.weights": lambda: darkrnn.load("a.cfg", "a.weights", "reference"),
    "data.yaml": lambda: read_description(Path("data.yaml")),
    "gt.txt": lambda: read_clips("{source: images, labels: gt.txt}"),
    "coco.json": lambda: read_clips("{source: images, labels: coco.json, frames: 1-3}"),
    "labels/f1.txt": lambda: read_clips("{source: images, frames: 1-2}"),
    "a.csv": lambda: read_table(Path("a.csv"), {}, Problems(), 1),
    "a.checkpoint.npz": lambda: read_progress(Path("a.checkpoint.npz")),
    **{
        name: lambda name=name: read_model(Path(name), None, [], None).write("in")
        for name in ("a.xml", "a.npz", "a.safetensors", "a.bin")
    },
}


@pytest.mark.parametrize("name", READERS)
def test_damaged_files_give_a_result_or_a_clear_error(name, caplog):
    caplog.set_level(logging.ERROR, "darkrnn")
    write_scene()
    randomised(
        darkrnn.load(write_cfg("[net] inputs=2 time_steps=2 [recurrent] [reduce_time] [connected]", "a.cfg"))
    ).save("a.weights")
    if name in ("a.xml", "a.npz", "a.safetensors", "a.bin"):
        run("export", "a.cfg", "a.weights", "--out", name)
    Path("a.csv").write_text("sequence,step,label,x\na,0,up,1.5\na,1,up,2\nb,0,down,3\n")
    shutil.copy(STORED / "run/net.checkpoint.npz", "a.checkpoint.npz")
    originals = (
        ["\n".join(cfg.split()).encode() for cfg in CASES.values()] if name == "a.cfg" else [Path(name).read_bytes()]
    )
    rng, refused = np.random.default_rng(0), 0
    for trial in range(150):
        Path(name).write_bytes(mutated(originals[trial % len(originals)], rng))
        try:
            READERS[name]()
        except darkrnn.DarkrnnError:
            refused += 1
    assert refused
