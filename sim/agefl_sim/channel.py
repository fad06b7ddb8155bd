"""The radio channel of both systems: path loss, fading and the Shannon rate."""

from typing import Any

import numpy as np

from agefl_sim.arrays import Floats

GAIN_AT_ONE_METRE = 1e-3


def mean_snr(power_w: Any, distance_m: Any, path_loss_exponent: float, noise_w: float) -> Floats:
    """Linear SNR before fading, P·10⁻³·d^−ψ ÷ noise. Arguments broadcast."""
    return power_w * GAIN_AT_ONE_METRE * distance_m**-path_loss_exponent / noise_w


def rayleigh_fading(generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Power gains of a Rayleigh channel, Exp(1)."""
    return generator.standard_exponential(shape)


def shannon_rate_bps(bandwidth_hz: Any, snr: Any) -> Floats:
    """Rate of a Gaussian channel, B·log2(1 + SNR). Arguments broadcast; `snr` is linear, not dB."""
    return bandwidth_hz * np.log2(1 + snr)


def snr_for_rate(rate_bps: Any, bandwidth_hz: Any) -> Floats:
    """The linear SNR at which a band carries a rate: the inverse of `shannon_rate_bps`."""
    return np.exp2(rate_bps / bandwidth_hz) - 1


def upload_time_s(bits: Any, bandwidth_hz: Any, snr: Any) -> Floats:
    """How long `bits` take to send; infinite at a rate of zero."""
    with np.errstate(divide="ignore", over="ignore"):
        return bits / shannon_rate_bps(bandwidth_hz, snr)
