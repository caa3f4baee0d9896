"""A live window, on Python's own Tk."""

import time
from collections.abc import Iterator
from fractions import Fraction

from PIL import Image

from atari_dqn.runtime.errors import UserError


def show_images(images: Iterator[Image.Image], title: str, frame_rate: Fraction) -> None:
    """Returns when the images end or the window is closed."""
    advice = "Write a video instead, with --video=game.mp4"
    try:
        import tkinter

        from PIL import ImageTk
    except ImportError as error:
        raise UserError(f"A live window needs Python's tkinter module. {advice}") from error
    try:
        window = tkinter.Tk()
    except tkinter.TclError as error:
        raise UserError(f"There is no display for a live window. {advice}") from error

    closed = tkinter.BooleanVar(window)
    window.protocol("WM_DELETE_WINDOW", lambda: closed.set(True))
    window.title(title)
    label = tkinter.Label(window, borderwidth=0)
    label.pack()
    deadline = time.monotonic()
    try:
        for image in images:
            photo = ImageTk.PhotoImage(image, master=window)
            now = time.monotonic()
            deadline = max(deadline + 1 / frame_rate, now)
            time.sleep(deadline - now)
            label.configure(image=photo)
            window.update()
            if closed.get():
                break
    finally:
        window.destroy()
