"""A path tracer of matt and mirror spheres under a sky. It writes path_tracer.png."""

import math
import sys

import numpy as np
from PIL import Image

import crossqueue as xq

SPHERE = np.dtype([("centre", "f4", 3), ("radius", "f4"), ("colour", "f4", 3), ("shiny", "i4")])


@xq.func
def unit(v):
    return v / np.linalg.norm(v)


@xq.func
def nearest(spheres, origin, direction):
    """Give the distance to the first sphere on a ray, and its number, which is -1 for none."""
    best, which = math.inf, -1
    for number, sphere in enumerate(spheres):
        along = (offset := sphere["centre"] - origin) @ direction
        if (inside := along**2 - offset @ offset + sphere["radius"] ** 2) > 0:
            if 1e-3 < (distance := along - math.sqrt(inside)) < best:
                best, which = distance, number
    return best, which


@xq.func
def anywhere(seed, n):
    """Give a random direction."""
    z, angle = 2 * xq.random.uniform(seed, n) - 1, math.tau * xq.random.uniform(seed, n + 1)
    return np.append(np.sqrt(1 - z * z) * np.array([np.cos(angle), np.sin(angle)]), z)


@xq.func
def light(spheres, sky, direction, seed, bounces=6):
    """Follow a ray from the eye until it leaves for the sky."""
    origin, colour = np.array([0, 0.5, 3], np.float32), sky
    for bounce in range(1, bounces + 1):
        distance, which = nearest(spheres, origin, direction)
        if which < 0:
            return colour
        sphere, origin = spheres[which], origin + distance * direction
        normal, colour = unit(origin - sphere["centre"]), colour * sphere["colour"]
        direction = (
            direction - 2 * (direction @ normal) * normal
            if sphere["shiny"]
            else unit(normal + anywhere(seed, 2 * bounce))
        )
    return colour * 0


@xq.func
def ray(row, column, size, seed):
    """Give the direction through a random point of a pixel."""
    x, y = column + xq.random.uniform(seed, 0), row + xq.random.uniform(seed, 1)
    return unit(np.array([x / size - 0.5, 0.4 - y / size, -1], np.float32))


@xq.kernel
def render(index, image, spheres, sky, samples):
    first = (index[0] * len(image) + index[1]) * samples
    image[index] = (
        sum(
            (
                light(spheres, sky, ray(*index, len(image), n), n)
                for n in range(first, first + samples)
            ),
            start=np.zeros(3, np.float32),
        )
        / samples
    )


def scene(count=16):
    rng = np.random.default_rng(1)
    spheres = np.zeros(count, SPHERE)
    spheres["centre"] = rng.uniform((-1.5, 0, -3), (1.5, 1, 0), (count, 3))
    spheres["radius"] = rng.uniform(0.15, 0.35, count)
    spheres["colour"] = rng.uniform(0.3, 0.9, (count, 3))
    spheres["shiny"] = np.arange(count) % 3 == 1
    spheres["centre"][0], spheres["radius"][0] = (0, -20.3, 0), 20
    return spheres


def rendered(q, spheres, sky, size, samples):
    image = q.empty((size, size, 3), np.float32)
    q.parallel_for((size, size), render, image, q.array(spheres), sky, samples)
    return image.numpy()


if __name__ == "__main__":
    q, spheres, sky = xq.Queue(), scene(), np.array([0.85, 0.92, 1], np.float32)

    # The helpers are plain Python too. A last bit can send a few rays another way.
    pixels = enumerate(np.ndindex(10, 10))
    expected = [light(spheres, sky, ray(*index, 10, seed), seed) for seed, index in pixels]
    found = rendered(q, spheres, sky, 10, 1).reshape(-1, 3)
    assert np.isclose(found, expected, atol=1e-4).mean() > 0.97

    # A matt ball that is alone under a plain sky shows the product of their colours.
    ball = np.array([((0, 0.5, 0), 2.5, (0.2, 0.5, 0.9), 0)], SPHERE)
    np.testing.assert_allclose(rendered(q, ball, sky, 4, 4)[1, 1], sky * (0.2, 0.5, 0.9), 1e-5)

    size, samples = (4, 1) if "--small" in sys.argv else (512, 32)
    image = rendered(q, spheres, sky, size, samples)
    Image.fromarray(np.uint8(255 * image ** (1 / 2.2))).save("path_tracer.png")
    print(f"Traced path_tracer.png on {q.device.name}.")
