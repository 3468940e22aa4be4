"""Cameras and streams: only the newest frame is worth having."""

import logging
import re
import threading
import time
from collections.abc import Generator

import cv2
import numpy as np

from darkrnn.data.sources import Frame, Source, sane_rate
from darkrnn.errors import DarkrnnError

log = logging.getLogger(__name__)

_PAUSES = (0.25, 0.5, 1, 2, 4)  # seconds before each new attempt
_TIMEOUTS = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 10_000)


def is_live(name: str) -> bool:
    return bool(re.fullmatch(r"\d{1,3}|/dev/video\d+|[a-zA-Z][a-zA-Z0-9+]+://.+", name))


class Live(Source):
    def __init__(self, address: str) -> None:
        self._address, self.name, self.count = address, re.sub(r"://[^/@]*@", "://", address), 0  # without a password
        self._capture = self._open()
        if not self._capture.isOpened():
            what = f"camera {address}" if address.isdigit() else self.name
            raise DarkrnnError(f"{what} cannot be opened; check that it is connected and that nothing else is using it")
        self.rate = sane_rate(self._capture.get(cv2.CAP_PROP_FPS))
        self._is_recording = 0 < self._capture.get(cv2.CAP_PROP_FRAME_COUNT) < 1e8  # a file behind a URL
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._newest: Frame | None = None
        self.dropped = 0

    def _open(self) -> cv2.VideoCapture:
        if self._address.isdigit():
            return cv2.VideoCapture(int(self._address))
        return cv2.VideoCapture(self._address, cv2.CAP_ANY, _TIMEOUTS if "://" in self._address else ())

    def frames(self, wanted: range | None = None) -> Generator[Frame, None, None]:
        reader = threading.Thread(target=self._read, args=(wanted or range(1, 1 << 62),), daemon=True)
        reader.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._stopped.is_set())
                    frame, self._newest = self._newest, None
                    self._changed.notify()
                if frame is None:
                    return
                yield frame
        finally:
            self._stop()
            reader.join(2)
            log.info(f"{self.name}: dropped {self.dropped} stale frames of {self.count}.")

    def _read(self, wanted: range) -> None:
        started, starts_clip = time.monotonic(), True
        try:
            while self.count + 1 < wanted.stop and not self._stopped.is_set():
                found, image = self._capture.read()
                if not found:
                    if self._is_recording or not (image := self._reconnect()).size:
                        return
                    starts_clip = True
                self.count += 1
                if self.count >= wanted.start:
                    elapsed = (self.count - 1) / self.rate if self._is_recording else time.monotonic() - started
                    self._offer(Frame(self.count, image, elapsed, starts_clip))
                    starts_clip = False
        finally:
            self._capture.release()
            self._stop()

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            if self._is_recording:  # it can wait, so nothing in it is stale
                self._changed.wait_for(lambda: not self._newest or self._stopped.is_set())
            if self._newest:
                self.dropped += 1
                frame = frame._replace(starts_clip=frame.starts_clip or self._newest.starts_clip)
            self._newest = frame
            self._changed.notify()

    def _reconnect(self) -> np.ndarray:
        """The first frame of a new connection, or an empty array."""
        log.warning(f"{self.name}: the stream has dropped; trying again, with the state reset")
        for pause in _PAUSES:
            self._capture.release()
            if self._stopped.wait(pause):
                break
            self._capture = self._open()
            found, image = self._capture.read()
            if found:
                return image
        else:
            log.warning(f"{self.name}: the stream has not come back after {len(_PAUSES)} attempts")
        return np.empty(0)

    def _stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()
