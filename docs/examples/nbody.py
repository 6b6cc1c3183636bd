"""Bodies that move under one another's gravity, by direct summation."""

import math

import numpy as np

import crossqueue as xq

BODIES = 100
STEPS = 5
DT = 0.01
SOFTENING = 0.01


@xq.kernel
def accelerate(i, position, mass, velocity):
    x, y, z = position[i, 0], position[i, 1], position[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for j in range(len(mass)):
        dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
        squared = dx * dx + dy * dy + dz * dz + SOFTENING
        pull = mass[j] / (squared * math.sqrt(squared))
        ax += pull * dx
        ay += pull * dy
        az += pull * dz
    velocity[i, 0] += DT * ax
    velocity[i, 1] += DT * ay
    velocity[i, 2] += DT * az


@xq.kernel
def move(index, position, velocity):
    position[index] += DT * velocity[index]


def simulate_in_numpy(position, mass):
    velocity = np.zeros(position.shape)
    for _ in range(STEPS):
        offsets = position[np.newaxis] - position[:, np.newaxis]
        squared = (offsets**2).sum(axis=2) + SOFTENING
        velocity += DT * np.einsum("ij,ijk->ik", mass / squared**1.5, offsets)
        position = position + DT * velocity
    return position, velocity


rng = np.random.default_rng(0)
start = rng.standard_normal((BODIES, 3), dtype=np.float32)
masses = rng.random(BODIES, dtype=np.float32)

q = xq.Queue()
position, mass, velocity = q.array(start), q.array(masses), q.zeros(start.shape, np.float32)
for _ in range(STEPS):
    q.parallel_for(BODIES, accelerate, position, mass, velocity)
    q.parallel_for(position.shape, move, position, velocity)

expected_position, expected_velocity = simulate_in_numpy(start, masses)
np.testing.assert_allclose(position.numpy(), expected_position, atol=1e-5)
np.testing.assert_allclose(velocity.numpy(), expected_velocity, atol=1e-4)
print(f"{STEPS} steps of {BODIES} bodies on {q.device.name} agree with NumPy's.")
