"""Drift: the digits slide to the right by a pixel every ten virtual seconds."""

import torch

import agefl


def slide(images, times_s):
    width = images.shape[-1]
    columns = (torch.arange(width) - (times_s[:, None] // 10).long()) % width
    return images.gather(-1, columns[:, None, None, :].expand_as(images))


if __name__ == "__main__":
    results = agefl.run(drift=slide, overrides={"rounds": 10})
    print("accuracy", results.summary["accuracy"])
