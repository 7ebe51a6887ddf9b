"""Evals that have never heard of Runoff. Each takes its server from OPENAI_BASE_URL."""

import csv
import sys
from pathlib import Path

SAMPLES = 4


def questions():
    return [row["input"] for row in csv.DictReader(Path("tasks.csv").read_text().splitlines())]


def ask(model, prompt, **settings):
    import openai

    with openai.OpenAI(max_retries=9) as client:
        messages = [{"role": "user", "content": prompt}]
        reply = client.chat.completions.create(model=model, messages=messages, **settings)
        if settings.get("stream"):
            return "".join(c.delta.content or "" for chunk in reply for c in chunk.choices)
        return reply.choices[0].message.content


def sample_and_judge(question, **settings):
    reply = ask("small", f"Solve this.\n{question}\nEnd with the number.", **settings)
    ask("judge", f"Question: {question}\nReply: {reply}\nRate it from 0 to 10.")


def threads():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sample_and_judge, questions() * SAMPLES))


def streams():
    for question in questions() * SAMPLES:
        sample_and_judge(question, stream=True, stream_options={"include_usage": True})


def choices():
    for question in questions():
        ask("small", question, n=SAMPLES)


def processes(start_method):
    import multiprocessing

    first, *others = questions() * SAMPLES
    sample_and_judge(first)  # The workers are forked from a process that has open files.
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        pool.map(sample_and_judge, others, chunksize=1)


def evals():
    from pydantic_ai import Agent
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import LLMJudge

    agent = Agent("openai:small")

    async def solve(question):
        return (await agent.run(question)).output

    judge = LLMJudge(rubric="The sum is right.", model="openai:judge")
    cases = [Case(inputs=question) for question in questions()]
    Dataset(name="sums", cases=cases, evaluators=[judge]).evaluate_sync(solve, repeat=SAMPLES)


def inspect():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes

    task = Task([Sample(question, target="0") for question in questions()], scorer=includes())
    eval(task, model="openai/gpt-4o-mini", epochs=SAMPLES)


def agent():
    import asyncio

    from pydantic_ai import Agent

    solver = Agent("openai:small", instructions="Use the tool.")

    @solver.tool_plain
    def add(a: int, b: int) -> int:
        return a + b

    async def main():
        await asyncio.gather(*map(solver.run, questions() * SAMPLES))

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
