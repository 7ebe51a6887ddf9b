"""The modules that are watched. A recorded program reads this as it starts, so it imports none."""

from typing import Final

# For each, the module beside this one and the function in it that gives its patches.
LIBRARIES: Final = {
    "httpx": ("of_httpx", "patches"),
    "httpx2": ("of_httpx", "patches"),
    "aiohttp": ("of_aiohttp", "patches"),
    "dspy": ("of_dspy", "patches"),
    "dspy.clients.cache": ("caches", "of_dspy"),
    "litellm.caching.caching": ("caches", "of_litellm"),
    "langchain_core.caches": ("caches", "of_langchain"),
}
