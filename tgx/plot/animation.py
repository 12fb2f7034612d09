"""A field that changes in time, as a GIF."""

import io
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from tgx.plot.canvas import as_array, new_figure
from tgx.plot.comparison import draw_map, middle_slice

MOST_FRAMES = 120
MILLISECONDS = 120


def animate(states: Any, pos: Any = None) -> bytes:
    """``states`` is ``[time, *field]``. A long run shows evenly spaced times, and all share one scale."""
    states, pos = as_array(states), None if pos is None else as_array(pos)
    low, high = float(states.min()), float(states.max())
    figure = new_figure(5.2)
    figure.set_dpi(80)
    canvas, frames = FigureCanvasAgg(figure), []
    for time in np.unique(np.linspace(0, len(states) - 1, MOST_FRAMES).round().astype(int)):
        figure.clear()
        state, title = middle_slice(states[time]), f"step {time}"
        if state.ndim == 1 and (pos is None or pos.shape[1] == 1):
            where, margin = np.arange(len(state)) if pos is None else pos[:, 0], (high - low) / 20 or 1
            ax = figure.add_subplot(title=title, ylim=(low - margin, high + margin))
            ax.plot(np.sort(where), state[where.argsort()])
        else:
            draw_map(figure, (1, 1, 1), title, state, pos, vmin=low, vmax=high)
        canvas.draw()
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    frames[0].save(
        content := io.BytesIO(), "gif", save_all=True, append_images=frames[1:], duration=MILLISECONDS, loop=0
    )
    return content.getvalue()
