"""The counts that a call may have besides its input, output and cached tokens."""

from typing import Final

# What some providers charge for at rates of its own, as genai-prices names it. Each count of tokens
# is a part of the input or output, and each kind of input includes what was read from a cache.
UNITS: Final = (
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "input_audio_tokens",
    "cache_audio_read_tokens",
    "input_image_tokens",
    "cache_image_read_tokens",
    "input_video_tokens",
    "cache_video_read_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "output_video_tokens",
    "web_searches",
    "storage_searches",
    "code_executions",
)
