"""A tiny labelled video, in each of the forms that users have."""

import json
from pathlib import Path

import cv2
import numpy as np
from helpers import write_cfg, write_video

WIDTH, HEIGHT, FRAMES = 64, 48, 20
NET = (
    "[net] width=32 height=24 channels=3 batch=2 time_steps=4 clip_frames=8 optimizer=adamw "
    "learning_rate=0.01 max_batches=8"
)
BODY = "[convolutional] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky [maxpool] stride=2"
MEMORY = "[conv_lstm] output=8 pad=1"
HEAD = "[convolutional] filters={} activation=linear [yolo] classes={} anchors=6,6 jitter=0.1"


def detector_cfg(settings="", memory=MEMORY, classes=1, name="net.cfg", head=""):
    """`settings` come first, so they win."""
    keys = dict(word.split("=") for word in (NET[6:] + " " + settings).split())
    net = " ".join(f"{key}={value}" for key, value in keys.items())
    return write_cfg(f"[net] {net} {BODY} {memory} {HEAD.format(5 + classes, classes)} {head}", name)


def box_at(number):
    """Left, top, width and height in pixels from 0."""
    return 2 * number, 8 + number, 12, 12


def frame_at(number):
    left, top, width, height = box_at(number)
    image = np.full((HEIGHT, WIDTH, 3), 30, np.uint8)
    image[top : top + height, left : left + width] = 230
    return image


def darknet_row(number):
    left, top, width, height = box_at(number)
    return f"0 {(left + width / 2) / WIDTH} {(top + height / 2) / HEIGHT} {width / WIDTH} {height / HEIGHT}\n"


def write_scene():
    """clip.avi with gt.txt, and images/ with labels/, list.txt and coco.json. Returns a YAML file of the video."""
    numbers = range(1, FRAMES + 1)
    write_video("clip.avi", [frame_at(number) for number in numbers])
    Path("gt.txt").write_text(
        "".join(f"{n},1,{box_at(n)[0] + 1},{box_at(n)[1] + 1},12,12,1,-1,-1,-1\n" for n in numbers)
    )
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for number in numbers:
        cv2.imwrite(f"images/f{number}.png", frame_at(number))
        Path(f"labels/f{number}.txt").write_text(darknet_row(number))
    Path("list.txt").write_text("".join(f"images/f{number}.png\n" for number in numbers))
    coco = {
        "images": [{"id": 100 - n, "file_name": f"f{n}.png", "width": WIDTH, "height": HEIGHT} for n in numbers],
        "annotations": [{"image_id": 100 - n, "category_id": 7, "bbox": box_at(n)} for n in numbers],
        "categories": [{"id": 7, "name": "block"}],
    }
    Path("coco.json").write_text(json.dumps(coco))
    Path("data.yaml").write_text(
        "names: [block]\n"
        "train:\n  - {source: clip.avi, labels: gt.txt, frames: 1-14}\n"
        "valid:\n  - {source: clip.avi, labels: gt.txt, frames: 15-20}\n"
    )
    return "data.yaml"
