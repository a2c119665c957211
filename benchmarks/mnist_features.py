"""Fixed features of an MNIST image: histograms of gradient orientation, after removing the slant.

Each image is treated alone, so the features depend on no other row.
"""

import jax
import jax.numpy as jnp

PIXELS, ORIENTATIONS, CELLS = 28, 12, 7
HEIGHT, WIDTH = 6.0, 4.5  # the standard deviations of an upright digit's ink, in pixels
BLUR, SHARPNESS, POWER = 2.0, 12.0, 0.4


def upright(image):
    """The image centred and sheared to no slant, at a set height, and half way to a set width."""
    grid = jnp.mgrid[:PIXELS, :PIXELS].astype(float)
    ink = image / image.sum()
    centre = (grid * ink).sum(axis=(1, 2))
    down, across = grid - centre[:, None, None]
    slant = (down * across * ink).sum() / (down**2 * ink).sum()
    tall = jnp.sqrt((down**2 * ink).sum()) / HEIGHT
    wide = jnp.sqrt(((across - slant * down) ** 2 * ink).sum()) / WIDTH

    down, across = grid - (PIXELS - 1) / 2
    down, across = tall * down, jnp.sqrt(tall * wide) * across
    source = [centre[0] + down, centre[1] + across + slant * down]
    return jax.scipy.ndimage.map_coordinates(image, source, order=1)


def histograms(image):
    down, across = jnp.gradient(upright(image))
    strength = jnp.hypot(down, across)
    angles = 2 * jnp.pi * jnp.arange(ORIENTATIONS)[:, None, None] / ORIENTATIONS
    cosines = (down * jnp.sin(angles) + across * jnp.cos(angles)) / (strength + 1e-6)
    votes = strength * jnp.exp(SHARPNESS * (cosines - 1))
    centres = jnp.linspace(3, PIXELS - 4, CELLS)
    window = jnp.exp(-(((jnp.arange(PIXELS) - centres[:, None]) / BLUR) ** 2) / 2)
    pooled = (window @ votes @ window.T).ravel() ** POWER
    pooled -= pooled.mean()
    return pooled / jnp.linalg.norm(pooled)


@jax.jit
def features(images):
    return jax.lax.map(histograms, images, batch_size=100)
