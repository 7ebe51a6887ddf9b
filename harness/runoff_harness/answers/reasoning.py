"""Telling a reasoning model's conclusion from the thinking that comes before it."""

from typing import Final

# How thinking opens and closes where a server leaves it in the text. A chat template may have
# written the opening itself.
_THINKING: Final = (
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM and most others.
    ("<thinking>", "</thinking>"),  # Prompted models.
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),  # Magistral.
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # gpt-oss.
    ("<|channel>thought", "<channel|>"),  # Gemma.
    ("<seed:think>", "</seed:think>"),  # Seed-OSS.
    ("◁think▷", "◁/think▷"),  # Kimi.
)


def conclusion(output: str) -> str:
    """What follows the last block of thinking. It is empty if the thinking never ended."""
    for opening, closing in _THINKING:
        if closing in output:
            output = output.rpartition(closing)[2]
        if opening in output:
            return ""
    return output
