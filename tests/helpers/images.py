"""An image, and a kernel that paints it on a surface."""

import numpy as np

PAINT = """extern "C" __global__ void k(cudaSurfaceObject_t s, int width, int height) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) surf2Dwrite((float)(y * width + x), s, x * 4, y);
}"""
IMAGE = np.arange(8, dtype=np.float32).reshape(2, 4)
