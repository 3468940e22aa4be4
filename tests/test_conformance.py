"""Against outputs recorded from real Darknet."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import SHARED, needs_shared, run, shared_cases

import darkrnn
from darkrnn.loading import open_files
from darkrnn.weights import count_floats

on_both_backends = pytest.mark.parametrize("device", ["cpu", "reference"])


def load(folder, device):
    return darkrnn.load(folder / "net.cfg", folder / "net.weights", device)


@on_both_backends
@pytest.mark.parametrize("expected", shared_cases("conformance/darknet/*/output.npy"))
def test_forward(expected, device):
    net, xs = load(expected.parent, device), np.load(expected.parent / "input.npy")
    np.testing.assert_allclose(np.concatenate([net.step(x[None]) for x in xs]), np.load(expected), 1e-4, 1e-4)
    net.reset()
    np.testing.assert_allclose(net.run(xs[:, None])[:, 0], np.load(expected), 1e-4, 1e-4)
    net.save("again.weights")
    assert Path("again.weights").read_bytes() == (expected.parent / "net.weights").read_bytes()


def check_detections(net, recorded, tolerance):
    expected = json.loads(recorded.read_text())
    for frame in expected["frames"]:
        image = cv2.imread(str(recorded.parent / frame["file"]))
        found = net.detect(image, thresh=expected["threshold"], nms=expected["nms_threshold"])
        assert [d.class_id for d in found] == [box["class"] for box in frame["boxes"]]
        for d, box in zip(found, frame["boxes"]):
            left, top, width, height = np.divide(d.box, image.shape[1::-1] * 2)
            actual = d.confidence, left + width / 2, top + height / 2, width, height
            assert actual == pytest.approx([box[key] for key in ("confidence", *"xywh")], abs=tolerance, rel=tolerance)


@on_both_backends
@pytest.mark.parametrize("recorded", shared_cases("conformance/darknet/detect-*/detections.json"))
def test_detection(recorded, device):
    check_detections(load(recorded.parent, device), recorded, 1e-4)


@pytest.mark.parametrize("recorded", shared_cases("data/models/*/detections.json"))
def test_published_detectors(recorded):
    stem = recorded.parent / recorded.parent.name
    check_detections(darkrnn.load(f"{stem}.cfg", f"{stem}.weights"), recorded, 1e-3)


@on_both_backends
@pytest.mark.parametrize("after", shared_cases("conformance/darknet/train-*/after.weights"))
def test_training(after, device):
    net = load(after.parent, device)
    steps = open_files(after.parent / "net.cfg", None).architecture.settings.time_steps
    before = net.parameters()
    for xs, truth in zip(np.load(after.parent / "input.npy"), np.load(after.parent / "truth.npy")):
        net.train_step(xs.reshape(steps, -1, *xs.shape[1:]), truth.reshape(steps, -1, *truth.shape[1:]))
    expected = darkrnn.load(after.parent / "net.cfg", after).parameters()
    is_normalised = "-bn-" in after.parent.name
    for name, actual in net.parameters().items():
        if not (is_normalised and name == "0.biases"):  # Darknet's CPU code never trains these
            change = np.abs(expected[name] - before[name]).max()
            assert np.abs(actual - expected[name]).max() <= (1e-2 if is_normalised else 1e-3) * change + 1e-6, name


@pytest.mark.parametrize("cfg", shared_cases("data/cfg/**/*.cfg"))
def test_published_cfgs(cfg):
    recorded = json.loads((SHARED / "data/cfg/shapes.json").read_text())["cfgs"].get(
        str(cfg.relative_to(SHARED / "data/cfg"))
    )
    lines = "".join(cfg.read_text(errors="replace").replace(" ", "").splitlines(True))
    refused = [
        w
        for w in ("[local]", "[detection]", "[contrastive]", "[Gaussian_yolo]", "tree=", "extra=")
        if f"\n{w}" in lines
    ]
    if refused or not recorded:
        with pytest.raises(darkrnn.DarkrnnError) as error:
            open_files(cfg, None)
        assert any(word in str(error.value) for word in refused or ["before any section"])
        return
    architecture = open_files(cfg, None).architecture
    recorded = recorded.get("differs_in", {}).get(architecture.dialect, recorded)
    actual = len(architecture.layers), architecture.layers[-1].shape.size, 20 + 4 * count_floats(architecture.layers)
    assert actual == (recorded["layers"], recorded["outputs"], recorded["weights_bytes"])


@needs_shared
def test_a_published_detector_on_real_video():
    stem = SHARED / "data/models/yolo-fastest-1.1-body/yolo-fastest-1.1-body"
    video = SHARED / "data/video/PETS09-S2L1"
    Path("pets.yaml").write_text(f"valid: {{source: {video}/video.mp4, labels: {video}/gt.txt, frames: 601-795}}")
    scores = json.loads(run("test", f"{stem}.cfg", f"{stem}.weights", "--data", "pets.yaml", "--json", "-").stdout)
    assert scores["map50"] == pytest.approx(0.84, abs=0.02)
