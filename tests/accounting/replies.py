"""Providers' replies, and each way in which one can reach the ledger."""

import json
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

import runoff
from tests.traces.build import span, write

CLAUDE, OTHER_CLAUDE, GPT = "claude-opus-4-1", "claude-haiku-4-5", "gpt-4o"


def rates(times):
    given = {"input": 3, "cache_read": 1, "cache_write": 4, "cache_write_1h": 6, "output": 15}
    given |= {"cache_write_12h": 7, "input_audio": 40}
    text = {f"{name}_per_million": str(rate * times) for name, rate in given.items()}
    return text | {"web_searches_per_thousand": "10"}


def write_prices(folder, **more):
    """A batch costs as much as any other request, so that every path has the same bill."""
    models = {
        model: rates(times) | {"service_tiers": {"batch": rates(times)}} | more
        for model, times in {CLAUDE: 5, OTHER_CLAUDE: 1, GPT: 2}.items()
    }
    header = {"currency": "USD", "price_date": "2027-01-01"}
    header["price_provenance"] = "estimated_unit_prices"
    (folder / "prices.json").write_text(json.dumps(header | {"models": models}))
    return folder / "prices.json"


def counts(given, made, read=0, written=0, **more):
    cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": given, "output_tokens": made} | cached | more


def message(usage, model=CLAUDE):
    said = {"content": [{"type": "text", "text": "42"}], "stop_reason": "end_turn"}
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": model,
        "usage": usage,
    } | said


def completion(given, made, model=GPT, **more):
    usage = {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}
    said = {"index": 0, "message": {"role": "assistant", "content": "42"}, "finish_reason": "stop"}
    about = {"id": "c", "object": "chat.completion", "model": model, "created": 1_790_000_000}
    return about | {"choices": [said], "usage": usage | more}


def fallback(declined_output):
    attempts = [
        counts(1000, declined_output, type="message", model=CLAUDE),
        counts(1000, 50, type="fallback_message", model=OTHER_CLAUDE),
    ]
    return message(counts(1000, 50, iterations=attempts), OTHER_CLAUDE)


def random_replies(seed, count=30):
    """Replies with any mix of the charges that their provider has."""
    rng = random.Random(seed)

    def some():
        return rng.randint(1, 50_000)

    def anthropic():
        usage = counts(some(), some(), rng.choice([0, some()]), rng.choice([0, some()]))
        own = usage | {"type": "message"}
        extras = [
            {"cache_creation": {"ephemeral_1h_input_tokens": usage["cache_creation_input_tokens"]}},
            {"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1}},
            {"inference_geo": "us"},
            {"iterations": [counts(some(), some(), some(), type="compaction"), own]},
            {"iterations": [own, counts(some(), 9, type="advisor_message", model=OTHER_CLAUDE)]},
        ]
        for extra in extras:
            usage |= extra if rng.random() < 0.3 else {}
        return message(usage)

    def openai():
        read, written, made, hidden = some(), some(), some(), rng.choice([0, 0, some()])
        of_input = {"cached_tokens": read, "cache_write_tokens": written}
        extras = [
            {"cache_write_tokens_details": {"ttl_12h_tokens": written, "ttl_30m_tokens": 0}},
            {"audio_tokens": 1},
            {"hologram_tokens": 7},
        ]
        for extra in extras:
            of_input |= extra if rng.random() < 0.25 else {}
        given = read + written + some()
        return completion(
            given,
            made,
            total_tokens=given + made + hidden,
            prompt_tokens_details=of_input,
            completion_tokens_details={"reasoning_tokens": hidden or made // 2},
        )

    def declined():
        return fallback(rng.choice([0, some()]))

    makers = rng.choices([anthropic, openai, declined], [4, 4, 1], k=count)
    return [make() | {"id": f"reply-{number}"} for number, make in enumerate(makers)]


@contextmanager
def serving(replies, headers=()):
    """A server that answers the prompt "3" with the reply of that number."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_): ...

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            prompt = asked["messages"][-1]["content"]
            number = int(prompt if isinstance(prompt, str) else prompt[0]["text"])
            content = json.dumps(replies[number]).encode()
            self.send_response(200)
            own = headers[number] if headers else {}
            for name, value in ({"content-type": "application/json"} | own).items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def requested(reply):
    return CLAUDE if "content" in reply else reply["model"]


def watched(folder, replies, headers=()):
    with serving(replies, headers) as url, httpx2.Client() as http, runoff.record(folder / "wire"):
        for number, reply in enumerate(replies):
            path = "/v1/messages" if "content" in reply else "/v1/chat/completions"
            asked = [{"role": "user", "content": str(number)}]
            with runoff.task(f"t{number}"), runoff.generation(0):
                http.post(url + path, json={"model": requested(reply), "messages": asked})
    return folder / "wire"


def reported(folder, replies):
    with runoff.record(folder / "run"):
        for number, reply in enumerate(replies):
            with runoff.task(f"t{number}"), runoff.generation(0) as call:
                call.usage(reply)
    return folder / "run"


def _lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def batched(folder, replies):
    """All of the replies are of one provider."""

    def line(reply):
        if "content" in reply:
            return {"result": {"type": "succeeded", "message": reply}}
        return {"response": {"status_code": 200, "body": reply}}

    rows = [{"custom_id": f"t{number}"} | line(reply) for number, reply in enumerate(replies)]
    return _lines(folder / "batch.jsonl", rows)


def promptfoo(folder, responses, provider=f"openai:chat:{GPT}"):
    rows = [
        {"testIdx": number, "promptIdx": 0, "provider": {"id": provider}, "success": True}
        | {"testCase": {"vars": {"q": number}}, "response": {"output": "42"} | response}
        for number, response in enumerate(responses)
    ]
    return _lines(folder / "promptfoo.jsonl", rows)


def in_promptfoo(folder, replies):
    return promptfoo(folder, [{"raw": reply} for reply in replies])


def _spans(folder, replies, attributes):
    made = [span(None, at, at + 1, attributes(reply)) for at, reply in enumerate(replies)]
    return write(folder, made)


def in_logfire(folder, replies):
    def attributes(reply):
        models = {"gen_ai.request.model": requested(reply), "gen_ai.response.model": reply["model"]}
        return models | {"gen_ai.usage.raw": json.dumps(reply["usage"])}

    return _spans(folder, replies, attributes)


def in_langfuse(folder, replies):
    def attributes(reply):
        usage = {"langfuse.observation.usage_details": json.dumps(reply["usage"])}
        return usage | {"langfuse.observation.model.name": reply["model"]}

    return _spans(folder, replies, attributes)


def in_mlflow(folder, replies):
    def attributes(reply):
        summary = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        plain = {"chat.tokenUsage": summary, "spanOutputs": reply, "llm.model": reply["model"]}
        return {f"mlflow.{key}": json.dumps(value) for key, value in plain.items()}

    return _spans(folder, replies, attributes)


def in_inspect(folder, replies, **options):
    """A log that Inspect writes as it gets the replies, which are of one provider."""
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model

    samples = [Sample(str(number), id=f"t{number:03}") for number in range(len(replies))]
    with serving(replies) as url:
        if "content" in replies[0]:
            model = get_model(f"anthropic/{CLAUDE}", base_url=url, api_key="-", streaming=False)
        else:
            model = get_model(f"openai/{GPT}", base_url=url, api_key="-", responses_api=False)
        logs = str(folder / "logs")
        [log] = eval(
            Task(samples),
            model,
            log_dir=logs,
            display="none",
            max_tokens=99,
            max_samples=1,
            **options,
        )
    assert log.status == "success", log.error.message
    return log.location


def costs(source, prices):
    """Each task's lower bound, and its cost if that is known."""
    tasks = runoff.account(source, prices=prices).tasks
    return tasks.select("known_cost_usd", "estimated_cost_usd").rows()
