"""An eval that has never heard of Runoff. It asks each question four times, and rates each reply.

It needs the package `openai`, and takes its server from OPENAI_BASE_URL.
"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openai import OpenAI

MODEL, SAMPLES = "smollm2-135m-instruct", 4
SCORE = {"type": "object", "properties": {"score": {"enum": [0, 1]}}, "required": ["score"]}
client = OpenAI()


def ask(prompt, **settings):
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model=MODEL, messages=messages, **settings)
    return reply.choices[0].message.content


def sample_and_rate(question):
    reply = ask(f"{question} Answer in one sentence.", temperature=0.8, max_tokens=40)
    as_json = {"type": "json_schema", "json_schema": {"name": "rating", "schema": SCORE}}
    ask(f"Question: {question}\nReply: {reply}\nScore 1 if it is right.", response_format=as_json)


with Path(sys.argv[1]).open() as tasks:
    questions = [row["input"] for row in csv.DictReader(tasks)]
with ThreadPoolExecutor(4) as pool:
    list(pool.map(sample_and_rate, questions * SAMPLES))
print(f"Asked {len(questions)} questions.")
