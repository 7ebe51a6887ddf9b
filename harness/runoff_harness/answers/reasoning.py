"""Telling a reasoning model's conclusion from the thinking that comes before it."""

from typing import Final

# How thinking opens and closes where a server leaves it in the text: DeepSeek-R1 and Qwen,
# prompted models, Magistral, and gpt-oss. A chat template may have written the opening itself.
_THINKING: Final = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
)


def conclusion(output: str) -> str:
    """What follows the last block of thinking. It is empty if the thinking never ended."""
    for opening, closing in _THINKING:
        if closing in output:
            output = output.rpartition(closing)[2]
        if opening in output:
            return ""
    return output
